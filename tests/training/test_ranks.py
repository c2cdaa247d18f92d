import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

import segaug
from segaug.data import open_dataset
from segaug.evaluation import evaluate_model
from segaug.run import Run
from segaug.training import train

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def test_two_ranks_give_one_processs_statistics_and_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    program = [str(Path(__file__).with_name("two_ranks.py")), str(tmp_path)]
    for launcher in ([sys.executable], TORCHRUN):
        subprocess.run([*launcher, *program], check=True, timeout=300)
    alone = torch.load(tmp_path / "0-of-1.pt")
    assert alone["tiny"] == [4, 3, 5]
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}-of-2.pt"), alone)


def test_torchrun_counts_each_image_once_and_resumes_on_other_ranks(configure, words, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    more = ["train.steps=150", "train.batch_size=4", "train.accumulate=2", "model.aux_weight=0.4"]
    command = [*TORCHRUN, "-m", "segaug", "train", *words, *more]
    run = Run(configure().out)
    with subprocess.Popen(command) as process:
        while process.poll() is None and not run.log():
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
    stopped_at = torch.load(run.checkpoint_files[0], weights_only=True)["step"]
    assert 0 < stopped_at == len(run.log()) < 150
    train(configure(*more))
    assert [entry["step"] for entry in run.log()] == list(range(1, 151))

    # With the metrics gone, two ranks take up the last checkpoint and only validate.
    run.metrics_file.unlink()
    output = subprocess.run(command, check=True, timeout=300, capture_output=True, text=True).stdout
    assert output.count("pixel accuracy") == 1
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As torchrun does; sums in another order could flip a tie.
    alone = evaluate_model(segaug.load(run.folder, "cpu"), open_dataset(run.config().data))
    torch.set_num_threads(threads)
    assert json.loads(run.metrics_file.read_text())["confusion"] == alone.to_json()["confusion"]


def test_two_ranks_plan_and_train_the_light_model_through_both_phases(words, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    words = [word for word in words if not word.startswith(("model.", "train.steps"))]
    words += ["model.encoder=tu-test_vit", "model.pretrained=false", "train.frozen=0.5"]
    command = [*TORCHRUN, "-m", "segaug", "train", *words, "train.minutes=0.01"]
    output = subprocess.run(command, check=True, timeout=300, capture_output=True, text=True).stdout
    assert "tune the encoder too" in output
    assert output.count("pixel accuracy") == 1
