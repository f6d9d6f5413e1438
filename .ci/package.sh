#!/usr/bin/env bash
# Installs faircover as a user would, from a wheel and from git, and uses an outside plugin package.
# The fresh environment borrows the heavy dependencies from .venv.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$checkout/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH FAIRCOVER_DISABLE_PLUGINS
export OMP_NUM_THREADS=1 PIP_DISABLE_PIP_VERSION_CHECK=1

step() { printf '\n== %s (at %s s)\n' "$1" "$SECONDS"; }
site_of() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
install() { "$python" -m pip --python env/bin/python install --quiet --no-deps --no-compile "$@"; }

# Every module must come from the new environment, none from the checkout.
check_origin() {
    env/bin/python - "$1" <<'PYTHON'
import sys
from importlib.metadata import distribution
from importlib.util import find_spec

for name in ("faircover", "faircover.core", "faircover.plugins", "faircover.fairness_metrics"):
    assert find_spec(name).origin.startswith(sys.prefix), find_spec(name).origin
source = distribution("faircover").read_text("direct_url.json")
assert sys.argv[1] in source, source
PYTHON
}

run_gcn() {
    env/bin/faircover run --dataset synthetic --model gcn --json >run.json
    env/bin/python -c 'import json; assert 0.88 < json.load(open("run.json"))["coverage"] < 0.92'
}

step "build the wheel"
# From a copy, so that no stale build folder or egg-info of the checkout can add files.
mkdir source
git -C "$checkout" ls-files -z --cached --others --exclude-standard |
    tar -C "$checkout" --null --ignore-failed-read -T - -cf - | tar -C source -xf -
(cd source && "$python" -m build --no-isolation --outdir ../dist) >build.log 2>&1 || { cat build.log; exit 1; }

step "check its contents"
"$python" - dist/*.whl <<'PYTHON'
import sys
from pathlib import Path
from zipfile import ZipFile

packed = {name for name in ZipFile(sys.argv[1]).namelist() if ".dist-info/" not in name}
folders = {name: f"faircover/{name}" for name in ("core", "plugins", "fairness_metrics")}
wanted = {
    f"{package}/{path.relative_to(Path('source', folder)).as_posix()}"
    for folder, package in {**folders, "src/faircover": "faircover"}.items()
    for path in Path("source", folder).rglob("*")
    if path.is_file()
}
assert "faircover/py.typed" in packed
assert packed == wanted, f"missing: {sorted(wanted - packed)}, stray: {sorted(packed - wanted)}"
PYTHON

step "install it and the example in a fresh environment"
"$python" -m venv --without-pip env
# Links, not a path to the folder itself, which would expose the editable faircover's metadata.
mkdir borrowed
find "$(site_of "$python")" -mindepth 1 -maxdepth 1 ! -name '*faircover*' -exec ln -s {} borrowed \;
echo "$work/borrowed" >"$(site_of env/bin/python)/borrowed.pth"
install dist/*.whl
install --no-build-isolation source/examples/faircover-example
check_origin .whl

step "run the example's tests"
env/bin/python -m pytest -q source/examples/faircover-example

step "use its plugins from the command line"
env/bin/faircover plugins --json | env/bin/python -c '
import json, sys
kinds = json.load(sys.stdin)
for kind in ("score", "strategy", "metric", "backend", "dataset"):
    assert [p["package"] for p in kinds[kind]].count("faircover-example") >= 1, kind'
env/bin/faircover run --dataset two_towns --model sgc --score margin --strategy worst_group \
    --metric qualified_opportunity --splits 20 --json | env/bin/python -c '
import json, sys
report = json.load(sys.stdin)
assert min(group["coverage"] for group in report["groups"].values()) > 0.88, report["groups"]
assert report["metrics"]["qualified_opportunity"]["gap"] > 0'

step "use them from a saved predictor"
env/bin/python - >rows.csv <<'PYTHON'
print("p_no,p_yes,label,town")
for row in range(1, 100):
    print(f"{1 - row / 100},{row / 100},{'yes' if row > 30 else 'no'},{'ab'[row % 2]}")
PYTHON
env/bin/faircover calibrate rows.csv --label label --group town --score margin \
    --strategy worst_group --out predictor.json
env/bin/faircover predict predictor.json rows.csv --out sets.csv
env/bin/python - <<'PYTHON'
import csv

rows = list(csv.DictReader(open("sets.csv")))
covered = sum(row[f"in_{row['label']}"] == "1" for row in rows)
assert len(rows) == 99 and 90 <= covered < 99, covered
PYTHON

step "refuse that predictor clearly when outside plugins are off"
status=0
FAIRCOVER_DISABLE_PLUGINS=1 env/bin/faircover predict predictor.json rows.csv --out never.csv \
    2>error.txt || status=$?
cat error.txt
test "$status" = 2
test ! -e never.csv
tr -s ' \n' ' ' <error.txt | grep -q "needs the score 'margin' from faircover-example"
if grep -q Traceback error.txt; then exit 1; fi

step "train from the wheel"
run_gcn

step "install from a git URL, and train"
install --no-build-isolation --force-reinstall "git+file://$checkout"
check_origin '"vcs": "git"'
run_gcn
step "done"
