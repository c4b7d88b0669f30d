import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
from fastapi.testclient import TestClient

import vit_deploy
from tests.helpers import write_photos

EXAMPLES = Path(__file__).parents[2] / "runtimes/python"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [line.split("\t") for line in output.splitlines()]


def test_the_script(small_bundle, tmp_path):
    files = sorted(write_photos(tmp_path, 3).iterdir())
    answers = vit_deploy.load(small_bundle).predict(files)
    expected = [[str(file), answer[0].label] for file, answer in zip(files, answers, strict=True)]
    assert run("classify.py", small_bundle, tmp_path) == expected


def test_the_endpoint(small_bundle, tmp_path):
    [file] = write_photos(tmp_path, 1).iterdir()
    server = runpy.run_path(str(EXAMPLES / "server.py"))
    client = TestClient(server["create_app"](small_bundle))
    [answer] = vit_deploy.load(small_bundle).predict([file])
    assert client.post("/predict", content=file.read_bytes()).json() == list(map(vars, answer))
    assert client.post("/predict", content=file.read_bytes()[:300]).status_code == 400
    assert client.post("/predict", content=bytes(server["MOST_BYTES"] + 1)).status_code == 413


def test_the_video_loop(small_bundle, tmp_path):
    files = sorted(write_photos(tmp_path / "photos", 3).iterdir())
    writer = cv2.VideoWriter(tmp_path / "a.avi", cv2.VideoWriter.fourcc(*"FFV1"), 5, (96, 96))
    for file in files:
        writer.write(cv2.imread(file))
    writer.release()
    scores = [float(score) for score, _ in run("video.py", small_bundle, tmp_path / "a.avi")]
    expected = [answer[0].score for answer in vit_deploy.load(small_bundle).predict(files)]
    np.testing.assert_allclose(scores, expected, atol=1e-3)
