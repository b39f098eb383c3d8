"""What the stores promise when things go wrong, and about what they keep."""

import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from dvpf_gallery import Gallery, GalleryError, StoreError
from dvpf_gallery.identities import key_of
from dvpf_gallery.stores.postgres_records import PostgresRecords
from gallery_support import administrator, faces, photos_of, write_funnel

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")


@pytest.fixture
def funnel(tmp_path):
    return write_funnel(tmp_path / "funnel.onnx")


def start(script, store, funnel, *arguments):
    opening = "import os, sys, numpy as np, dvpf_gallery; gallery = dvpf_gallery.Gallery(*sys.argv[1:3])\n"
    opening += "x = np.random.default_rng(0).normal(size=(9000, 64))\n"
    command = [sys.executable, "-c", opening + script, store, funnel, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.slow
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


def test_a_thread_that_outlives_the_main_one_can_still_enrol_many(tmp_path, funnel):
    script = """
import threading
def enrol():
    threading.main_thread().join()
    print(gallery.enrol_many(range(3000), x[:3000]).people)
threading.Thread(target=enrol).start()"""
    assert start(script, tmp_path / "people.db", funnel).communicate()[0] == "3000\n"


def test_a_kill_in_mid_write_loses_nothing_that_was_confirmed(store, funnel):
    script = """
from dvpf_gallery.stores import records
from dvpf_gallery.stores import sqlite_file
gallery.enrol("confirmed", x[0])
sqlite_file._SETTINGS += ("PRAGMA cache_size = 10",)  # so that the unfinished write reaches the file
records.Header.encode = lambda *_: os.kill(os.getpid(), 9)
gallery.enrol_many(["confirmed", *range(999)], x[1:1001], force=True)"""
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
        gallery.enrol("ada", photos_of(faces(1)))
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
            patch.setattr(PostgresRecords, "write_header", cut_off)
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
    monkeypatch.setattr("dvpf_gallery.stores.base.WAIT_SECONDS", 0.01)
    gallery = Gallery(tmp_path / "people.db", funnel)
    with closing(sqlite3.connect(tmp_path / "people.db")) as other, pytest.raises(StoreError, match="Another process"):
        other.execute("BEGIN IMMEDIATE")
        gallery.enrol("ada", faces(1))


@pytest.mark.slow
def test_no_byte_of_a_deleted_person_or_of_a_raw_embedding_is_kept(tmp_path, funnel, monkeypatch):
    monkeypatch.setattr(
        "dvpf_gallery.stores.sqlite_file._SETTINGS", ["PRAGMA synchronous = OFF", "PRAGMA secure_delete = ON"]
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


@pytest.mark.parametrize("how", ["VACUUM", "dump"])
def test_a_deletion_leaves_nothing_after_another_program_has_rewritten_the_file(tmp_path, funnel, how):
    names = [f"person-{number:03d}" for number in range(160)]
    path = tmp_path / "people.db"
    Gallery(path, funnel).enrol_many(names, faces(160))
    with closing(sqlite3.connect(path)) as other:
        script = "VACUUM" if how == "VACUUM" else "\n".join(other.iterdump())
    if how == "dump":
        path.unlink()
    with closing(sqlite3.connect(path)) as other:
        other.executescript(f"PRAGMA secure_delete = OFF; {script}")
    assert path.read_bytes().count(b"person-") > 160
    Gallery(path).delete_many(names[:-1])
    assert path.read_bytes().count(b"person-") == 1 and Gallery(path, funnel).verify(names[-1], faces(160)[-1])


def test_a_write_ahead_log_that_cannot_be_left_is_named(tmp_path, funnel):
    gallery = Gallery(tmp_path / "people.db", funnel)
    with closing(sqlite3.connect(tmp_path / "people.db")) as other, pytest.raises(StoreError, match="write-ahead log"):
        other.executescript("PRAGMA journal_mode = WAL; SELECT * FROM sqlite_master")
        gallery.enrol("ada", faces(1))
    assert gallery.enrol("ada", faces(1)).photos == 1


def test_a_new_file_is_closed_to_other_users(tmp_path, funnel):
    umask = os.umask(0)
    try:
        Gallery(tmp_path / "people.db", funnel).enrol("ada", faces(1))
    finally:
        os.umask(umask)
    assert (tmp_path / "people.db").stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == ["funnel.onnx", "people.db"]


def test_an_object_in_place_of_a_path_is_named(tmp_path, funnel):
    with pytest.raises(GalleryError, match=r"store is a file's path .* not NoneType"):
        Gallery(None, funnel)
    with pytest.raises(GalleryError, match=r"funnel is a file's path, not bytes.*dvpf export"):
        Gallery(tmp_path / "people.db", funnel.read_bytes())
    assert not (tmp_path / "people.db").exists()


def test_a_connection_string_is_never_taken_for_a_path(tmp_path, funnel, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keywords = ("dbname=a password=secret", "Server=a;Password=secret", "password=secret://")
    for location in (*keywords, ":memory:", "file:a.db?mode=ro", "mysql://a:secret@b", Path("postgres://a:secret@b")):
        with pytest.raises(GalleryError, match="plain path") as caught:
            Gallery(location, funnel)
        assert "secret" not in str(caught.value)
    Gallery("year=2026.db", funnel)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["funnel.onnx", "year=2026.db"]


@pytest.mark.parametrize("package", ["dvpf_gallery", pytest.param("dvpf", marks=pytest.mark.slow)])
def test_telemetry_is_off_before_onnx_runtime_loads(monkeypatch, package):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = f"import os, sys, {package}; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 False\n"


def test_an_open_gallery_imports_nothing_since_a_fork_during_an_import_hangs_the_child(store, funnel, tmp_path):
    np.save(tmp_path / "x.npy", faces(800))
    script = """
import sys, warnings, numpy as np, dvpf_gallery
warnings.simplefilter("ignore")
x, gallery = np.load(sys.argv[3]), dvpf_gallery.Gallery(*sys.argv[1:3])
before = set(sys.modules)
gallery.enrol_many(range(len(x)), x), gallery.enrol(0, x[0]), gallery.verify(0, x[0]), gallery.identify(x[:20])
gallery.calibrate(0.01), gallery.duplicates(), gallery.delete(1), gallery.info(), list(gallery)
print(sorted(sys.modules.keys() - before))"""
    command = [sys.executable, "-c", script, store, funnel, tmp_path / "x.npy"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.slow
def test_children_forked_beside_busy_threads_work_and_exit(store, funnel):
    script = """
import signal, threading, warnings
warnings.filterwarnings("ignore", "The calibration .* is kept in this process only")  # if the writers hold the file
gallery.enrol_many(range(3000), x[:3000])
is_busy = True
def search_and_write(n):
    while is_busy:
        gallery.identify(x[:20], threshold=0.9)
        gallery.enrol(n, x[n])
threads = [threading.Thread(target=search_and_write, args=[n]) for n in range(2)]
for thread in threads:
    thread.start()
for n in range(6):
    if not (child := os.fork()):
        signal.alarm(60)
        sys.exit(not (gallery.verify(n, x[n]) and gallery.identify(x[n], threshold=0.9)[0][0].identity == n))
    print(os.waitpid(child, 0)[1], flush=True)
is_busy = False"""
    assert start(script, store, funnel).communicate(timeout=400)[0] == "0\n" * 6


@pytest.mark.parametrize(
    "held_up", ["dvpf_gallery.calibration._search_finding", "dvpf_gallery.stores.pages.Page.write"]
)
def test_verify_and_enrol_go_on_while_another_caller_loads_or_calibrates(tmp_path, funnel, monkeypatch, held_up):
    gallery = Gallery(tmp_path / "people.db", funnel)
    x = faces(101)
    gallery.enrol_many(range(100), x[:100])
    reached, finished = threading.Event(), threading.Event()

    def stand_still(*_):
        reached.set()
        raise InterruptedError(finished.wait(100))

    monkeypatch.setattr(held_up, stand_still)
    with ThreadPoolExecutor(1) as threads:
        search = threads.submit(gallery.identify, x[0])
        assert reached.wait(100) and gallery.enrol(100, x[100]) and gallery.verify(100, x[100])
        finished.set()
    assert search.exception().args == (True,)
