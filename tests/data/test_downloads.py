import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from tqdm import tqdm

import synthgen
from helpers import encoded, noise_image, refuses, succeeds

PNG = encoded(noise_image(0))


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, PNG)
    return buffer.getvalue()


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serve one file on loopback as the catalogue's `pets`. Returns the list of requests."""
    state, requests = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(state["status"])
            self.send_header("Content-Length", len(state["content"]))
            self.end_headers()
            self.wfile.write(state["content"][: state["cut"]])

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name, value in {
        "SHAPEBIAS_CACHE": tmp_path / "cache",
        "SHAPEBIAS_CATALOGUE": tmp_path / "catalogue.toml",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))

    def publish(content, cut=None, status=200, **entry):
        state.update(content=content, cut=cut, status=status)
        entry = {"url": f"http://127.0.0.1:{server.server_port}/pets.zip", "terms": "ours"} | (
            entry or {"sha256": hashlib.sha256(content).hexdigest()}
        )
        Path("catalogue.toml").write_text("[pets]\n" + "".join(f'{key} = "{value}"\n' for key, value in entry.items()))
        return requests

    yield publish
    server.shutdown()
    server.server_close()


def test_a_dataset_is_downloaded_once(serve):
    requests = serve(zipped("cat/1.png", "dog/2.png"))
    succeeds("synthgen", "fetch", "pets")
    assert synthgen.open_dataset("data/pets").classes == synthgen.as_dataset("pets").classes == ["cat", "dog"]
    assert requests == ["/pets.zip"]


def test_a_download_has_a_progress_bar(serve, monkeypatch):
    content, counts = zipped("cat/1.png"), []
    serve(content)
    monkeypatch.setattr(tqdm, "update", lambda bar, count: counts.append((bar.unit, bar.total, count)))
    succeeds("synthgen", "fetch", "pets")
    assert ("B", len(content), len(content)) in counts


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        (["cat/1.png"], {"cut": 100}, "could not be downloaded"),
        (["cat/1.png"], {"status": 404}, "--from PATH"),
        (["cat/1.png"], {"sha256": "0" * 64}, "SHA-256"),
        (["cat/1.png", "../outside.png"], {}, "points outside"),
    ],
)
def test_a_bad_download_leaves_nothing_half_done(serve, tmp_path, names, options, cause):
    serve(zipped(*names), **options)
    refuses(cause, "synthgen", "fetch", "pets")
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} <= {"catalogue.toml", ".lock"}
    serve(zipped("cat/1.png"))
    succeeds("synthgen", "fetch", "pets")


def test_an_unpacked_copy_is_refused_with_the_name_of_the_file_to_give(serve):
    serve(zipped("cat/1.png"))
    Path("unpacked").mkdir()
    refuses("takes the published file, pets.zip", "synthgen", "fetch", "pets", "--from", "unpacked")


def test_a_folder_of_an_unstable_archive_is_checked_by_content(serve):
    listing = hashlib.sha256(f"{hashlib.sha256(PNG).hexdigest()}  cat/1.png\n".encode()).hexdigest()
    serve(zipped("repo/stimuli/cat/2.png"), folder="stimuli", content_sha256=listing)
    refuses("SHA-256", "synthgen", "fetch", "pets")
    serve(zipped("repo/stimuli/cat/1.png", "repo/logo.png"), folder="stimuli", content_sha256=listing)
    assert len(synthgen.open_dataset(synthgen.fetch("pets"))) == 1
