"""What the stores promise when things go wrong, and about what they keep."""

import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from dvpf_gallery import Gallery, GalleryError, StoreError
from dvpf_gallery.identities import key_of
from dvpf_gallery.stores import postgres as postgres_store
from gallery_support import administrator, faces, photos_of, write_funnel

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
FIXTURE = Path(__file__).with_name("fixtures") / "format_3/gallery"


@pytest.fixture
def funnel(tmp_path):
    return write_funnel(tmp_path / "funnel.onnx")


def start(script, store, funnel, *arguments):
    opening = "import os, sys, numpy as np, dvpf_gallery; gallery = dvpf_gallery.Gallery(*sys.argv[1:3])\n"
    opening += "x = np.random.default_rng(0).normal(size=(9000, 64))\n"
    command = [sys.executable, "-c", opening + script, store, funnel, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_two_processes_start_a_gallery_and_write_at_once_without_torch(store, funnel):
    script = """
for n in range(25):
    gallery.enrol(f"{sys.argv[3]} {n}", x[n])
    gallery.enrol("shared", x[0])
print(sorted({"torch", "dvpf"} & sys.modules.keys()))"""
    writers = [start(script, store, funnel, name) for name in "ab"]
    assert [writer.communicate()[0] for writer in writers] == ["[]\n"] * 2
    gallery = Gallery(store)
    assert (len(gallery), len(list(gallery)), gallery.info().photos) == (51, 51, 100)


def test_threads_share_one_gallery(store, funnel):
    gallery = Gallery(store, funnel)
    x = faces(24)

    def enrol_and_find(n):
        gallery.enrol(n, x[n])
        return gallery.identify(x[n])[0][0].identity

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(enrol_and_find, range(24))) == list(range(24))


def test_a_kill_in_mid_write_loses_nothing_that_was_confirmed(store, funnel):
    script = """
from dvpf_gallery.stores import postgres, sqlite
gallery.enrol("confirmed", x[0])
sqlite._SETTINGS += ("PRAGMA cache_size = 10",)  # so that the unfinished write reaches the file
for module in (postgres, sqlite):
    module._Records.write_header = lambda *_: os.kill(os.getpid(), 9)
gallery.enrol_many(["confirmed", *range(999)], x[1:1001])"""
    assert start(script, store, funnel).wait() == -9
    assert "://" in store or (Path(store + "-journal").exists() and Path(store).stat().st_size > 200_000)
    gallery = Gallery(store, funnel)
    assert list(gallery) == ["confirmed"] and gallery.info().photos == 1
    assert gallery.verify("confirmed", np.random.default_rng(0).normal(size=64)).score == pytest.approx(1)
    gallery.enrol("next", faces(1))


def test_a_file_that_cannot_grow_loses_nothing_and_still_answers(tmp_path, funnel):
    script = """
import resource
gallery.enrol_many(range(600), x[:600])
for room, rows in ((os.path.getsize(sys.argv[1]) + 8192, 2000), (0, 1)):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
    try:
        gallery.enrol_many(range(600, 600 + rows), x[600 : 600 + rows])
    except dvpf_gallery.StoreError as error:
        print(error)
print("found", gallery.identify(x[5])[0][0].identity)"""
    printed = start(script, tmp_path / "people.db", funnel).communicate()[0]
    assert printed.count("Nothing was changed. Check the disk, its free space") == 3, printed
    assert "kept in this process only" in printed and printed.endswith("found 5\n")
    assert list(Gallery(tmp_path / "people.db")) == list(range(600))


def test_a_full_disk_on_the_server_is_explained(postgres, funnel):
    import psycopg

    gallery = Gallery(postgres, funnel)
    gallery.enrol("ada", faces(1))
    with psycopg.connect(postgres) as connection:
        connection.execute(
            "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS "
            "$$BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END$$; "
            "CREATE TRIGGER fail BEFORE INSERT ON dvpf_people FOR EACH ROW EXECUTE FUNCTION fail()"
        )
    with pytest.raises(StoreError, match=r"No space left on device\. Nothing was changed"):
        gallery.enrol("ada", faces(1, seed=1))
    assert gallery.verify("ada", faces(1)).score == pytest.approx(1)


def test_a_server_that_goes_away_is_reported_and_found_again(postgres, funnel, monkeypatch):
    gallery = Gallery(postgres, funnel)
    gallery.enrol("ada", faces(1))
    database = gallery.info().store.rpartition("/")[2]
    with administrator() as server:

        def cut_off(*_):
            server.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [database]
            )

        cut_off()
        assert "ada" in gallery
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="may or may not have been stored"):
            patch.setattr(postgres_store._Records, "write_header", cut_off)
            gallery.enrol("bob", faces(1))
        server.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        with pytest.raises(StoreError, match=r"Nothing was changed\. Check that the server is running"):
            gallery.enrol("bob", faces(1))
        server.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
    assert list(gallery) == ["ada"]


@pytest.mark.parametrize("password", ["secret", "my@secret", "my/secret", "%secret"])
def test_no_message_shows_a_password(tmp_path, password):
    socket_folder = str(tmp_path).replace("/", "%2F")
    with pytest.raises(GalleryError) as caught:
        Gallery(f"postgresql://me:{password}@{socket_folder}/people")
    assert "secret" not in str(caught.value)


def test_a_writer_that_holds_the_file_too_long_is_reported(tmp_path, funnel, monkeypatch):
    monkeypatch.setattr("dvpf_gallery.stores.sqlite.WAIT_SECONDS", 0.01)
    gallery = Gallery(tmp_path / "people.db", funnel)
    with closing(sqlite3.connect(tmp_path / "people.db")) as other, pytest.raises(StoreError, match="Another process"):
        other.execute("BEGIN IMMEDIATE")
        gallery.enrol("ada", faces(1))


def test_no_byte_of_a_deleted_person_or_of_a_raw_embedding_is_kept(tmp_path, funnel, monkeypatch):
    monkeypatch.setattr(
        "dvpf_gallery.stores.sqlite._SETTINGS", ["PRAGMA synchronous = OFF", "PRAGMA secure_delete = ON"]
    )
    rng = np.random.default_rng(0)
    folder = tmp_path / "store"
    folder.mkdir()
    gallery = Gallery(folder / "people.db", funnel)
    with closing(sqlite3.connect(folder / "people.db")) as other:
        other.execute("PRAGMA journal_mode = WAL")
    names = [rng.bytes(rng.integers(8, 70)).hex() for _ in range(600)]
    x = faces(600)
    gone = rng.permutation(600)[:300]
    pieces = [names[n][:16].encode() for n in gone]
    for rows in (x, photos_of(x)):  # both the first template and the one that replaces it
        gallery.enrol_many(names, rows)
        with gallery._store.transaction() as records:
            people = records.find([key_of(names[n]) for n in gone]).values()
        pieces += [person.template[at : at + 4].tobytes() for person in people for at in (0, 60)]
    gallery.identify(x[0])
    kept = (folder / "people.db").read_bytes()
    assert sum(piece in kept for piece in pieces) == 900 and not any(row[:4].tobytes() in kept for row in x)
    for n in gone:
        gallery.delete(names[n])
    kept = (folder / "people.db").read_bytes()
    assert len(list(folder.iterdir())) == 1 and not any(piece in kept for piece in pieces)
    gallery.enrol_many([names[n] for n in gone], x[gone])
    assert (folder / "people.db").stat().st_size < 1.05 * len(kept)


def test_other_files_are_left_alone(tmp_path, funnel):
    (tmp_path / "notes.txt").write_text("not a database " * 20)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE people (name)")
    for name in ("notes.txt", "other.db"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(GalleryError, match="not a gallery"):
            Gallery(tmp_path / name, funnel)
        assert (tmp_path / name).read_bytes() == before


def test_a_gallery_put_in_the_place_of_an_open_one_is_noticed(tmp_path, funnel):
    x = faces(6)
    live = Gallery(tmp_path / "live.db", funnel)
    live.enrol_many(range(3), x[:3])
    live.identify(x[0])
    Gallery(tmp_path / "new.db", funnel).enrol_many(range(3, 6), x[3:])
    (tmp_path / "new.db").replace(tmp_path / "live.db")
    assert [found[0].identity for found in live.identify(x[3:], top_k=1)] == [3, 4, 5]


def test_a_newer_format_is_refused(store, funnel, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dvpf_gallery.stores.base.FORMAT_VERSION", 2)
        Gallery(store, funnel)
    with pytest.raises(GalleryError, match=r"has format 2.*Upgrade"):
        Gallery(store, funnel)


def test_a_stored_gallery_still_opens_whole(store):
    if "://" in store:
        import psycopg

        with psycopg.connect(store) as connection:
            connection.execute((FIXTURE / "people.sql").read_text())
    else:
        shutil.copy(FIXTURE / "people.db", store)
    expected = np.load(FIXTURE / "expected.npz")
    gallery = Gallery(store, FIXTURE / "funnel.onnx")
    assert set(gallery) == {"Ada", "Zoë", 2**60 + 1, *range(3, 11)} and gallery.info().photos == 22
    assert gallery.info().thresholds == {"false_alarms=0.5": pytest.approx(expected["threshold"])}
    hits = gallery.identify(expected["probes"], top_k=2, false_alarms=0.5)
    np.testing.assert_allclose([[hit.score for hit in found] for found in hits], expected["scores"], atol=1e-5)
    gallery.enrol_many(["Ada", "new"], expected["probes"][:2])
    assert gallery.verify("Ada", expected["probes"][1]).score == pytest.approx(
        expected["after_a_third_photo"], abs=1e-5
    )


def test_the_index_is_used_only_while_it_finds_the_enrolled(postgres, funnel, monkeypatch):
    monkeypatch.setattr(postgres_store, "_RECALL_PROBES", 50)
    gallery = Gallery(postgres, funnel)
    people = faces(400)
    gallery.enrol_many(range(300), people[:300])
    assert gallery.build_index() and gallery.info().indexed
    gallery.delete(0)
    hits = gallery.identify(photos_of(people)[:20], top_k=60)
    assert [found[0].identity for found in hits[1:]] == list(range(1, 20)) and len(hits[0]) == 60 and not hits[0][0]
    monkeypatch.setattr(postgres_store, "_RECALL", 1.1)
    gallery.enrol_many(range(300, 400), people[300:])
    assert not gallery.info().indexed and not gallery.build_index()


def test_a_blinded_gallery_and_a_file_have_no_index(store, tmp_path):
    with pytest.raises(GalleryError, match="searched exactly"):
        Gallery(store, write_funnel(tmp_path / "funnel.onnx", 4)).build_index()
