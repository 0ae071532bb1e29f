import json
import types

import pytest
from etils import epath

from tests.support import example_from_row
from unifiedqa_v2.answering.unifiedqa import Generated
from unifiedqa_v2.cli.main import app
from unifiedqa_v2.datasets import prepared
from unifiedqa_v2.datasets.sources import Selection
from unifiedqa_v2.evaluation.config import EvalConfig
from unifiedqa_v2.evaluation.folder import ResultsFolder
from unifiedqa_v2.evaluation.results import Setup
from unifiedqa_v2.evaluation.tasks import own_tasks
from unifiedqa_v2.qa.templates import UNIFIEDQA


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UQA_DATA_DIR", str(tmp_path / "data"))


@pytest.fixture
def uqa(capsys):
    """Runs a command in this process, where JAX is imported already. Gives standard output."""

    def run(*arguments):
        capsys.readouterr()
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, rows):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return name

    return write


@pytest.fixture
def prepare(tmp_path):
    def prepare(task, split, rows):
        examples = (example_from_row({"id": str(n)} | row) for n, row in enumerate(rows))
        prepared.write(task, split, epath.Path(tmp_path / "data"), examples)

    return prepare


@pytest.fixture
def scripted():
    """Fills a folder as a model would that answers each example with `say(example)`."""

    def evaluate(out, names, say, limit=None):
        def generate(examples):
            return (Generated(example, say(example), -1.0, False) for example in examples)

        setup = Setup(
            model=out,
            step=None,
            model_fingerprint=out,
            input_length=512,
            target_length=100,
            dtype="float32",
            version="0",
        )
        data = Selection(names=names)
        config = EvalConfig(model=out, data=data, output_dir=out, limit=limit, scored_as="paper")
        tasks = own_tasks(data, config)
        epath.Path(out).mkdir(exist_ok=True)
        folder = ResultsFolder(epath.Path(out), setup, tasks, overwrite=False)
        model = types.SimpleNamespace(generate=generate, template=UNIFIEDQA)
        for task in tasks:
            for block in task.blocks():
                folder.add_block(task, block, task.scorer.predict(model, block))
            folder.finish(task)
        return folder

    return evaluate
