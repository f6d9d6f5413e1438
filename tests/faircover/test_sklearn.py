import pickle
import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from simulated import covered, fewest, most, warning_codes
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from faircover import InputError
from faircover.sklearn import FairConformalClassifier


def people(rows, seed=0, names=("low", "mid", "high")):
    random = np.random.default_rng(seed)
    sex, pay = random.choice(["f", "m"], rows), random.standard_normal(rows)
    pay += 0.7 * (sex == "m")
    frame = pd.DataFrame(
        {"pay": pay, "job": random.choice(["a", "b"], rows)}, random.permutation(rows)
    )
    y = np.array(names)[
        np.digitize(pay + 0.7 * random.standard_normal(rows), [0.3, 1.2][: len(names) - 1])
    ]
    return frame, pd.Series(y, frame.index), pd.Series(sex, frame.index, name="sex")


def pipeline(model=None):
    columns = make_column_transformer((OneHotEncoder(), ["job"]), remainder=StandardScaler())
    return make_pipeline(columns, model or LogisticRegression())


@pytest.mark.filterwarnings("ignore::faircover.core.errors.FaircoverWarning")
@parametrize_with_checks([FairConformalClassifier(LogisticRegression()), FairConformalClassifier()])
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::faircover.core.errors.FaircoverWarning")
def test_a_model_that_memorises_its_rows_is_still_covered():
    """This fails if any calibration row is trained on."""
    X, y, _ = people(3000)
    model = FairConformalClassifier(
        pipeline(DecisionTreeClassifier(min_samples_leaf=3)), random_state=0
    )
    X_new, y_new, _ = people(3000, seed=1)
    sets = model.fit(X, y).predict_set(X_new)
    assert model.classes_.tolist() == ["high", "low", "mid"]
    assert sets.any(axis=1).all()
    assert covered(sets, model.classes_.searchsorted(y_new)).sum() >= fewest(3000, 0.87)
    assert model.predictor_.summary().rows == 900


def test_a_certified_gap_holds_on_new_rows_and_survives_clone_and_pickle():
    X, y, sex = people(8000, names=(False, True))
    terms = {"strategy": "matched", "metric": "decision_parity", "closeness": 0.06}
    model = FairConformalClassifier(pipeline(), positive_labels=[True], random_state=0, **terms)
    model.fit(X, y, sensitive_features=sex)
    X_new, y_new, sex_new = people(20_000, seed=1, names=(False, True))
    report = model.audit(X_new, y_new, sex_new)
    assert report.verdict != "fail"
    assert report.referral_share < 0.5
    decisions = model.decide(X_new, sex_new)
    assert set(decisions) == {False, True, None}
    for other in (
        clone(model).fit(X, y, sensitive_features=sex),
        pickle.loads(pickle.dumps(model)),
    ):
        assert other.decide(X_new, sex_new).tolist() == decisions.tolist()
    with pytest.raises(InputError, match="pass sensitive_features="):
        model.predict_set(X_new)
    with pytest.raises(InputError, match="pass sensitive_features="):
        clone(model).fit(X, y)


def test_a_fitted_model_is_left_as_it_is():
    fitted = pipeline().fit(*people(500, seed=1)[:2])
    X, y, sex = people(1000)
    frozen = clone(FairConformalClassifier(FrozenEstimator(fitted), strategy="per_group"))
    for model in (frozen, FairConformalClassifier(fitted, strategy="per_group", prefit=True)):
        model.fit(X, y, sensitive_features=sex.to_frame())
        assert model.predictor_.summary().rows == 1000
        assert (model.predict_proba(X) == fitted.predict_proba(X)).all()
        assert model.predict_set(X.iloc[:1], sex.iloc[:1]).shape == (1, 3)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_weights_reach_fit_through_the_tools_of_scikit_learn(routing):
    X, y, sex = people(1500)
    X, weights = X[["pay"]], np.where(y == "mid", 50.0, 1.0)
    with sklearn.config_context(enable_metadata_routing=routing):
        inner = LogisticRegression()
        inner = (
            inner.set_fit_request(sample_weight="estimator__sample_weight") if routing else inner
        )
        model = FairConformalClassifier(inner, strategy="per_group")
        given = {"sensitive_features": sex, "estimator__sample_weight": weights}
        result = cross_validate(
            model, X, y, cv=2, params=given, return_estimator=True, error_score="raise"
        )
        for fitted in result["estimator"]:
            assert list(fitted.predictor_.summary().groups) == ["f", "m"]
            assert (fitted.predict(X) == "mid").mean() > 0.8
        prefix = "" if routing else "fairconformalclassifier__"
        steps = make_pipeline(StandardScaler(), model).fit(
            X, y, **{f"{prefix}sensitive_features": sex}
        )
        assert steps[-1].predict_set(steps[:-1].transform(X), sex).shape == (1500, 3)
        GridSearchCV(model, {"estimator__C": [0.1, 1]}, cv=2, error_score="raise").fit(
            X, y, sensitive_features=sex
        )


@pytest.mark.filterwarnings("ignore::faircover.core.errors.FaircoverWarning")
def test_a_class_that_training_missed_keeps_its_column():
    X, y, _ = people(200)
    y.iloc[0] = "a rare one"
    models = (
        FairConformalClassifier(pipeline(), random_state=seed).fit(X, y) for seed in range(20)
    )
    model = next(model for model in models if len(model.estimator_.classes_) == 3)
    assert model.predict_set(X).shape == (200, 4)
    assert not model.predict_proba(X)[:, 0].any()


def test_unlabelled_rows_and_rows_in_another_order():
    X, y, sex = people(2000)
    model = FairConformalClassifier(
        pipeline(), 0.1, "matched", "demographic_parity", 0.15, random_state=0
    )
    model.fit(X, y, sensitive_features=sex, unlabelled=people(6000, seed=1)[::2])
    assert model.predictor_.summary().unlabelled_rows == 6000
    with pytest.raises(InputError, match="in other positions"):
        model.fit(X, y, sensitive_features=sex.sample(frac=1, random_state=0))


def test_sorted_rows_are_split_at_random():
    X, y, _ = people(3000)
    order = X["pay"].abs().to_numpy().argsort()  # the last rows are the easy ones
    model = FairConformalClassifier(pipeline(), conformity_score="lac", alpha=0.2, random_state=0)
    X_new, y_new, _ = people(3000, seed=1)
    sets = model.fit(X.iloc[order], y.iloc[order]).predict_set(X_new)
    # 900 calibration rows vary more than 3,000 new ones; together they vary as 690 would.
    coverage = covered(sets, model.classes_.searchsorted(y_new)).mean()
    assert fewest(690, 0.8) <= 690 * coverage <= most(690, 0.8)


class Recording(LogisticRegression):
    """Keeps what it was given. Its first feature is the row's number."""

    def fit(self, X, y, sample_weight=None, sensitive_features=None):
        self.rows_, self.weights_, self.groups_ = X[:, 0], sample_weight, sensitive_features
        return super().fit(X[:, 1:], y, sample_weight)

    def predict_proba(self, X, sensitive_features=None):
        self.scored_, self.scored_groups_ = X[:, 0], sensitive_features
        return super().predict_proba(X)

    def decision_function(self, X):
        return super().decision_function(X[:, 1:])


class Untrainable(LogisticRegression):
    def fit(self, X, y, **params):
        pytest.fail("it trained")


def numbered(rows=600):
    X, y, sex = people(rows)
    return np.column_stack([np.arange(rows), X["pay"]]), y.to_numpy(), sex.to_numpy()


@pytest.mark.parametrize(
    ("inner", "request_as", "name"),
    [
        (lambda m: m, None, "sample_weight"),
        (lambda m: Pipeline([("last", m)]), None, "last__sample_weight"),
        (lambda m: Pipeline([("estimator", m)]), None, "estimator__sample_weight"),
        (lambda m: m, True, "sample_weight"),
        (lambda m: Pipeline([("last", m)]), "survey", "survey"),
    ],
)
def test_weights_are_refused_unless_equal_or_for_training_alone(inner, request_as, name):
    X, y, _ = numbered()
    weights = np.array([0, 1, 10])[np.arange(600) % 3]

    def fitted(request, **params):
        last = Recording().set_fit_request(sample_weight=request) if request else Recording()
        model = FairConformalClassifier(inner(last), random_state=0).fit(X, y, **params).estimator_
        return model[-1] if isinstance(model, Pipeline) else model

    with sklearn.config_context(enable_metadata_routing=bool(request_as)):
        with pytest.raises(InputError, match="To weight the training alone") as caught:
            fitted(request_as, **{name: weights})
        advised = re.search(r"pass them as (\w+)=", str(caught.value))[1]
        alone = fitted(request_as and advised, **{advised: weights})
        equal = fitted(request_as, **{name: weights > 0})
    assert (alone.weights_ == weights[alone.rows_.astype(int)]).all()
    for last in (alone, equal):
        assert len(last.scored_) == 120
        assert (last.scored_ % 3).all()


def test_a_fitted_model_takes_weights_only_to_leave_rows_out():
    X, y, _ = numbered()
    model = FairConformalClassifier(Recording().fit(X, y), prefit=True)
    assert model.fit(X, y, sample_weight=X[:, 0] < 400).predictor_.summary().rows == 400
    with pytest.raises(InputError, match="is unequal"):
        model.fit(X, y, sample_weight=X[:, 0])


@pytest.mark.filterwarnings("ignore::faircover.core.errors.FaircoverWarning")
def test_a_persons_rows_stay_on_one_side():
    def rows(seed):
        X, y, _ = people(1500, seed)
        jitter = 1e-6 * np.random.default_rng(seed).random(7500)
        return (X["pay"].to_numpy().repeat(5) + jitter)[:, None], y.to_numpy().repeat(5)

    ids = [f"person {row // 5}" for row in range(7500)]
    model = FairConformalClassifier(
        KNeighborsClassifier(15, weights="distance"), 0.3, random_state=0
    )
    model.fit(*rows(0), ids=ids)
    assert model.estimator_.n_samples_fit_ == 5 * 1050
    X, y = rows(1)
    sets = model.predict_set(X[::5], ids=range(1500))
    # 450 people calibrate and 1,500 test; together they vary as 346 would.
    assert 346 * covered(sets, model.classes_.searchsorted(y[::5])).mean() >= fewest(346, 0.7)


def test_predict_is_the_models_own():
    X, y, _ = people(1000, names=(0, 1))
    inner = FixedThresholdClassifier(pipeline(), threshold=0.2)
    model = FairConformalClassifier(inner, random_state=0).fit(X, y)
    assert (model.predict(X) == (model.predict_proba(X)[:, 1] >= 0.2)).all()


class Reversed(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.model_ = pipeline().fit(X, y)
        self.classes_ = self.model_.classes_[::-1]
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)[:, ::-1]


@pytest.mark.filterwarnings("ignore::faircover.core.errors.FaircoverWarning")
@pytest.mark.parametrize("names", [(0, 1), (0, 1, 2), ("low", "mid", "high")])
def test_classes_keep_the_models_own_order(names):
    X, y, _ = people(600, names=names)
    if names[0] == "low":
        y.iloc[:] = y.where(np.arange(600) != 4, "lone")  # which this seed holds out
    plain, model = (
        FairConformalClassifier(inner, random_state=1).fit(X, y)
        for inner in (pipeline(), Reversed())
    )
    assert len(model.estimator_.classes_) == len(names)
    assert (model.predict(X) == plain.predict(X)).all()
    assert model.decide(X).tolist() == plain.decide(X).tolist()
    assert (model.predict_set(X)[:, model.classes_.argsort()] == plain.predict_set(X)).all()


@pytest.mark.parametrize("piped", [False, True])
def test_a_model_that_asks_for_the_groups_gets_them(piped):
    X, y, sex = numbered()
    with sklearn.config_context(enable_metadata_routing=True):
        inner = Recording().set_fit_request(sensitive_features=True)
        inner.set_predict_proba_request(sensitive_features=True)
        model = FairConformalClassifier(make_pipeline(inner) if piped else inner)
        model.fit(X, y, sensitive_features=sex)
        last = model.estimator_[-1] if piped else model.estimator_
        assert (last.groups_ == sex[last.rows_.astype(int)]).all()
        assert (last.scored_groups_ == sex[last.scored_.astype(int)]).all()
        model.predict_set(X, sex)
        assert (last.scored_groups_ == sex).all()
        with pytest.raises(InputError, match="asks for each row's group"):
            model.predict_set(X)


def test_a_failed_fit_leaves_the_last_one_whole():
    class Failing(Recording):
        def predict_proba(self, X):
            return np.full((len(X), 3), np.nan)

    X, y, _ = numbered()
    model = FairConformalClassifier(Failing())
    with pytest.raises(InputError, match="not a finite number"):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict_set(X)
    sets = model.set_params(estimator=Recording()).fit(X, y).predict_set(X)
    with pytest.raises(InputError, match="not a finite number"):
        model.set_params(estimator=Failing()).fit(X, y)
    assert (model.predict_set(X) == sets).all()


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({}, {"sensitive_features": ["f", "m"] * 299 + ["f", None]}, "missing"),
        ({}, {"sensitive_features": ["f"] * 600}, "fairness needs two"),
        ({}, {"sensitive_features": np.linspace(0, 1, 600)}, "bands="),
        ({}, {"ids": [*range(599), None]}, "id is missing"),
        ({}, {"unlabelled": (np.zeros((2, 2)), ["f", None])}, "unlabelled"),
        ({"reference_group": "men"}, {}, "men"),
        ({"positive_labels": ["top"]}, {}, "top"),
    ],
)
def test_mistakes_are_named_before_training(settings, given, message):
    X, y, sex = numbered()
    model = FairConformalClassifier(Untrainable(), 0.1, "matched", "demographic_parity", 0.1)
    with pytest.raises(InputError, match=message):
        model.set_params(**settings).fit(X, y, **{"sensitive_features": sex} | given)


@pytest.mark.filterwarnings("ignore::faircover.core.errors.FaircoverWarning")
def test_a_useless_model_is_calibrated_and_cannot_pass():
    X, y, _ = people(500, names=(0, 1))
    backwards = pipeline().fit(X, 1 - y)
    model = FairConformalClassifier(backwards, 0.005, prefit=True).fit(*people(1000, 1, (0, 1))[:2])
    rows, terms = people(1000, 2, (0, 1)), {"metrics": "demographic_parity", "closeness": 0.2}
    assert model.audit(*rows, **terms).verdict == "inconclusive"
    assert model.audit(*rows, **terms, accept_hollow=True).verdict == "pass"


def test_a_shallow_tree_asks_for_ids_to_break_its_ties():
    X, y, sex = people(30_000, names=(0, 1))
    tree = DecisionTreeClassifier(max_depth=2)
    model = FairConformalClassifier(tree, 0.1, "matched", "referral_parity", 0.03, random_state=0)
    with pytest.raises(InputError, match="give each row an id with ids="):
        model.fit(X[["pay"]], y, sensitive_features=sex)
    with warning_codes():
        model.fit(X[["pay"]], y, sensitive_features=sex, ids=range(30_000))
    X, y, sex = people(5000, seed=1, names=(0, 1))
    assert (model.predict_set(X[["pay"]], sex, ids=range(5000)).sum(axis=1) == 1).mean() > 0.4


def test_the_rows_of_fit_cannot_pass_an_audit_and_copies_need_ids():
    X, y = make_classification(3000, flip_y=0.3, random_state=0)
    sex, forest = np.arange(3000) % 2, RandomForestClassifier(10, random_state=0)
    model = FairConformalClassifier(forest, random_state=0)
    with warning_codes():
        model.fit(X[:2000], y[:2000])
    verdicts = ["inconclusive", "inconclusive", "pass"]
    for rows, verdict in zip((slice(2000), slice(500), slice(2000, None)), verdicts, strict=True):
        report = model.audit(X[rows], y[rows], sex[rows], min_coverage=0.8, accept_hollow=True)
        assert (report.verdict, report.doubts) == (verdict, ["reused_rows"] * (verdict != "pass"))
    with pytest.raises(InputError, match="comes 5 times"):
        model.fit(X[:300].repeat(5, axis=0), y[:300].repeat(5))
