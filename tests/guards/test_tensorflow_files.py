"""Keras files and SavedModels reach nothing outside themselves."""

import zipfile

import pytest

pytestmark = pytest.mark.system


def test_a_keras_archives_weights_cannot_link_to_another_file(tmp_path):
    import h5py

    from runner.sources.tensorflow.keras_file import load_keras

    with h5py.File(tmp_path / "private.h5", "w") as private, h5py.File(tmp_path / "weights.h5", "w") as weights:
        private["data"] = [1.0]
        weights["layers"] = h5py.ExternalLink(tmp_path / "private.h5", "data")
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("config.json", "{}")
        archive.write(tmp_path / "weights.h5", "model.weights.h5")
    with pytest.raises(ValueError, match="refer to other files"):
        load_keras(tmp_path / "m.keras")


def test_a_saved_model_may_hold_only_state_that_is_known_to_be_harmless(tmp_path):
    import tensorflow as tf

    from runner.sources.tensorflow.saved_model import load_signature

    serve = tf.function(lambda: tf.timestamp(), input_signature=[], autograph=False)
    tf.saved_model.save(tf.Module(), tmp_path, signatures=serve)
    with pytest.raises(ValueError, match="'Timestamp' does more than compute"):
        load_signature(tmp_path)


def test_a_saved_models_variables_cannot_link_to_another_file(tmp_path):
    import tensorflow as tf

    from runner.sources.tensorflow.saved_model import load_signature

    tf.saved_model.save(tf.Module(), tmp_path / "net")
    index = tmp_path / "net/variables/variables.index"
    index.symlink_to(index.rename(tmp_path / "private"))
    with pytest.raises(ValueError, match="outside the model's folder"):
        load_signature(tmp_path / "net")


@pytest.mark.parametrize(
    ("method", "message"), [(zipfile.ZIP_DEFLATED, "expands to more"), (zipfile.ZIP_BZIP2, "another method")]
)
def test_a_keras_archives_expansion_has_a_limit(tmp_path, monkeypatch, method, message):
    from runner.sources.tensorflow.keras_file import load_keras

    monkeypatch.setattr("runner.fetch.archive.ALWAYS_ALLOWED_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "m.keras", "w", method) as archive:
        archive.writestr("config.json", "{}")
        archive.writestr("model.weights.h5", bytes(2**22))
    with pytest.raises(ValueError, match=message):
        load_keras(tmp_path / "m.keras")
