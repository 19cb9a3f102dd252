"""Models that the real Keras writes: `make test-keras` installs it."""

import json
import shutil

import numpy as np
import pytest

from modelvet_hub import scan

keras = pytest.importorskip("keras")
tf_keras = pytest.importorskip("tf_keras")
tf = pytest.importorskip("tensorflow")
pytestmark = pytest.mark.usefixtures("here")

WAYS = {
    "keras 3 zip": (keras, lambda model, to: model.save(to / "m.keras")),
    "keras 3 unzipped": (keras, lambda model, to: model.save(to / "m", zipped=False)),
    "keras 3 h5": (keras, lambda model, to: model.save(to / "m.h5")),
    "keras 2 zip": (tf_keras, lambda model, to: model.save(str(to / "m.keras"))),
    "keras 2 h5": (tf_keras, lambda model, to: model.save(str(to / "m.h5"))),
    "keras 2 SavedModel": (tf_keras, lambda model, to: model.save(str(to / "m"))),
}


def judged(folder):
    (repo,) = scan(folder).repos
    models = [f for f in repo.files if f.path.endswith((".h5", ".keras", ".pb", "config.json"))]
    unverified = {f.path for f in models if f.outcome == "unverified"}
    assert models
    assert all(path.endswith("fingerprint.pb") for path in unverified)
    return {finding.rule for _, finding in repo.all_findings() if finding.blocks}


def ordinary(library):
    @library.saving.register_keras_serializable("mine")
    class Twice(library.layers.Layer):
        def call(self, x):
            return 2 * x

    @library.saving.register_keras_serializable("mine")
    def halved(x):
        return x / 2

    layers = library.layers
    image, words = library.Input((8, 8, 3)), library.Input((5,), dtype="int32")
    x = layers.Conv2D(2, 3, activation="gelu", kernel_regularizer="l2")(image)
    x = layers.GlobalAveragePooling2D()(layers.BatchNormalization()(x))
    y = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(layers.Embedding(9, 2)(words))
    y = layers.Flatten()(layers.MultiHeadAttention(1, 2)(y, y))
    z = layers.Dense(2, activation=halved)(Twice()(layers.Concatenate()([x, y])))
    model = library.Model([image, words], library.Sequential([layers.Dense(1)])(z + 1)[:, :1])
    model.compile("adam", library.losses.mean_squared_error, metrics=["mae", library.metrics.AUC()])
    return model


@pytest.mark.parametrize("way", WAYS)
def test_an_ordinary_model_passes(tmp_path, way):
    library, save = WAYS[way]
    (folder := tmp_path / "repo").mkdir()
    model = ordinary(library)
    save(model, folder)
    model.save_weights(str(folder / "only.weights.h5"))
    assert judged(folder) == set()
    counts = {file.summary.get("parameters") for file in scan(folder).repos[0].files}
    assert model.count_params() in counts


@pytest.mark.parametrize("way", WAYS)
def test_a_lambda_is_refused(tmp_path, way):
    library, save = WAYS[way]
    (folder := tmp_path / "repo").mkdir()
    save(library.Sequential([library.Input((2,)), library.layers.Lambda(lambda x: x)]), folder)
    assert judged(folder) == {"keras.code"}


def test_text_layers_pass_with_their_vocabulary_saved_inside(tmp_path):
    (folder := tmp_path / "repo").mkdir()
    vectors = keras.layers.TextVectorization()
    vectors.adapt(np.array(["a b c"]))
    keras.Sequential([keras.Input((1,), dtype="string"), vectors]).save(folder / "m.keras")
    assert judged(folder) == set()


def test_a_layer_that_loads_a_saved_model_is_refused(tmp_path):
    (folder := tmp_path / "repo").mkdir()
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).export(folder / "m", verbose=False)
    assert judged(folder) == set()
    layer = keras.layers.TFSMLayer(str(folder / "m"))
    keras.Sequential([keras.Input((2,)), layer]).save(folder / "m.keras")
    shutil.rmtree(folder / "m")
    assert judged(folder) == {"keras.code"}


def test_every_function_that_keras_offers_for_a_config_passes(tmp_path):
    parts = (keras.activations, keras.losses, keras.metrics, keras.ops, keras.ops.image)
    functions = [
        keras.saving.serialize_keras_object(function)
        for part in parts
        for name, function in vars(part).items()
        if type(function) is type(ordinary) and name not in ("deserialize", "serialize", "get")
    ]
    (folder := tmp_path / "repo").mkdir()
    (folder / "config.json").write_text(json.dumps({"class_name": "M", "config": functions}))
    assert len(functions) > 300
    assert [finding.message for _, finding in scan(folder).repos[0].all_findings()] == []
