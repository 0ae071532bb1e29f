"""The public hooks of TFDS and seqio that we rely on. Each test fails if a release moves one."""

import copy

import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from tests import support
from unifiedqa_v2 import tasks
from unifiedqa_v2.datasets import prepared
from unifiedqa_v2.datasets.interop.vocabulary import LazyVocabulary
from unifiedqa_v2.qa.example import Example, Format

BOOLQ = f"{tasks.PREFIX}boolq"


def test_a_builder_does_not_look_in_the_bucket_of_tfds(data_dir, monkeypatch):
    asked = []
    monkeypatch.setattr(gcs_utils, "gcs_dataset_info_files", asked.append)
    builder = tfds.builder(BOOLQ, data_dir=data_dir)
    assert asked == []
    # The method that we override is still the one that would look.
    tfds.core.DatasetInfo.initialize_from_bucket(builder.info)
    assert asked == [builder.info.full_name]


def test_tfds_takes_a_builders_folder_from_data_dir(data_dir):
    example = Example(id="0", format=Format.YES_NO, question="Is it?", answers=("no",))
    prepared.write("boolq", "train", data_dir, [example])
    builder = tfds.builder(BOOLQ, data_dir=data_dir)
    assert builder.data_dir_root == data_dir
    assert builder.info.data_dir == str(prepared.folder("boolq", data_dir))
    assert builder.info.splits["train"].filepaths == [prepared.path("boolq", "train", data_dir)]


@pytest.mark.parametrize("copied", [False, True], ids=["itself", "copied as by gin"])
def test_seqio_opens_the_vocabulary_only_when_it_is_used(tmp_path, monkeypatch, copied):
    monkeypatch.setenv("UQA_VOCABULARY", str(tmp_path / "too_early"))
    vocabulary = copy.deepcopy(LazyVocabulary()) if copied else LazyVocabulary()
    (tmp_path / "toy").write_bytes(support.toy_vocabulary())
    monkeypatch.setenv("UQA_VOCABULARY", str(tmp_path / "toy"))
    assert vocabulary.decode(vocabulary.encode("red owl")) == "red owl"
    monkeypatch.setenv("UQA_VOCABULARY", str(tmp_path / "too_late"))
    assert vocabulary.sentencepiece_model_file == str(tmp_path / "toy")
