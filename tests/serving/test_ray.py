"""On a cluster of two nodes on loopback. Only the second has CPUs, so the actors run there."""

import json
import shutil
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from pyarrow import parquet
from ray.cluster_utils import Cluster

import vit_deploy
from tests.helpers import write_photos
from vit_deploy.serving.locations import fetch, list_images
from vit_deploy.serving.ray_cluster import connected, private


@pytest.fixture(scope="module")
def address():
    with private():
        head = {"num_cpus": 0, "include_dashboard": False}
        cluster = Cluster(True, head_node_args=head, enable_token_auth=False)
        cluster.add_node(num_cpus=2)
        yield cluster.address
        cluster.shutdown()


@pytest.fixture
def folder(tmp_path):
    folder = write_photos(tmp_path / "50% #photos", 70, side=40)
    write_photos(folder / "0003 inside", 3)
    write_photos(folder / ".hidden", 1)
    (folder / "0040.jpg").write_bytes(b"broken")
    return folder


def test_a_local_cluster_listens_on_loopback_and_has_no_dashboard(small_bundle, folder):
    with connected("local"):
        rows = list(vit_deploy.predict_on_ray(small_bundle, folder, threads=2))
        family = psutil.Process().children(recursive=True)
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in family)
        hosts = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    assert rows == list(vit_deploy.load(small_bundle).predict_files(folder))


def test_a_wrong_address_is_refused_at_once(small_bundle, cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        outcome = cli(
            "predict", small_bundle, "a.jpg", "--ray", "{}:{}".format(*unused.getsockname())
        )
    assert outcome.code == 2
    assert "Cannot reach Ray" in outcome.err


def test_the_rows_are_the_local_ones(address, small_bundle, folder, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["predict", small_bundle, folder.name, "missing.jpg", "--json", "-"]
    local, remote = cli(*command), cli(*command, "--ray", address, "--parquet", "rows.parquet")
    assert (remote.code, remote.out, remote.err) == (2, local.out, local.err)
    rows = parquet.read_table("rows.parquet").to_pylist()
    assert [{k: v for k, v in row.items() if v is not None} for row in rows] == [
        json.loads(line) for line in local.out.splitlines()
    ]


def test_a_killed_worker_loses_and_repeats_no_row(address, trained_bundle, photos, tmp_path):
    """The bundle is gone by then, so the new actor can have it only from the driver."""
    bundle = shutil.copytree(trained_bundle, tmp_path / "bundle")
    expected = [row.answer for row in vit_deploy.load(bundle).predict_files([photos])] * 5
    rows = vit_deploy.predict_on_ray(bundle, [f"file://{photos}"] * 5, address)
    found = [next(rows)]
    shutil.rmtree(bundle)
    family = psutil.Process().children(recursive=True)
    actors = [process for process in family if "_Predictor" in " ".join(process.cmdline())]
    assert actors
    for actor in actors:
        actor.kill()
    found += rows
    assert [row.file for row in found] == [f"file://{f}" for f in sorted(photos.iterdir())] * 5
    assert [row.answer for row in found] == expected


def test_a_run_that_cannot_start_keeps_the_last_results(address, small_bundle, cli, tmp_path):
    (tmp_path / "rows.jsonl").write_text("earlier")
    options = ["--ray", address, "--device", "cuda", "--json", tmp_path / "rows.jsonl"]
    assert (
        "No node of the cluster has 1 CPU and 1 GPU"
        in cli("predict", small_bundle, "a.jpg", *options).err
    )
    assert (tmp_path / "rows.jsonl").read_text() == "earlier"


def test_a_uri_is_listed_as_a_folder_is(folder):
    names = list(list_images([f"file://{folder}"]))
    assert names == [f"file://{name}" for name in list_images([folder])]
    assert fetch(names[0]).data == (folder / "0000.jpg").read_bytes()
    for unreadable in (f"file://{folder}/missing.jpg", "nonsense://a/b.jpg"):
        assert list(list_images([unreadable])) == [unreadable]
        assert isinstance(fetch(unreadable), vit_deploy.ImageError)


def test_a_file_on_a_web_server(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        found, missing = fetch(f"{root}/0001.jpg"), fetch(f"{root}/missing.jpg")
        server.shutdown()
    assert found.data == (folder / "0001.jpg").read_bytes()
    assert isinstance(missing, vit_deploy.ImageError)
