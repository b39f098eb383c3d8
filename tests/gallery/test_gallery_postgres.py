"""What is particular to PostgreSQL: schemas, privileges, connections and the index."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dvpf_gallery import Gallery, GalleryError, StoreError
from dvpf_gallery.stores import postgres as postgres_store
from gallery_support import connect, faces, photos_of, restore, with_options, write_funnel
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")


@pytest.fixture
def funnel(tmp_path):
    return write_funnel(tmp_path / "funnel.onnx")


def test_only_the_first_schema_of_the_path_is_opened(postgres, server, funnel, role):
    server.execute('CREATE SCHEMA "Staff@1%"; CREATE SCHEMA "Guests"; CREATE SCHEMA closed')
    Gallery(postgres, funnel).enrol("visitor", faces(1))
    staff = Gallery(with_options(postgres, search_path='"Staff@1%25",public'), funnel)
    staff.enrol("ada", faces(1))
    assert [hit.identity for hit in staff.identify(faces(1))[0]] == ["ada"]
    assert (staff.info().schema, Gallery(postgres).info().schema) == ("Staff@1%", "public")
    for settings in ({"search_path": "staf,public"}, {"search_path": "Guests,public"}):
        with pytest.raises(GalleryError, match="first schema of the search path"):
            Gallery(with_options(postgres, **settings), funnel)
    with pytest.raises(GalleryError, match="first schema of the search path"):
        Gallery(with_options(postgres, search_path="closed,public", role=role), funnel)
    server.execute('DROP SCHEMA "Staff@1%" CASCADE')
    with pytest.raises(StoreError, match="does not exist"):
        staff.verify("visitor", faces(1))


def test_pgvector_may_lie_in_any_schema_and_the_tables_may_be_published(postgres, server, funnel):
    server.execute("CREATE SCHEMA addons; CREATE EXTENSION vector SCHEMA addons; CREATE PUBLICATION p FOR ALL TABLES")
    gallery = Gallery(postgres, funnel)
    gallery.enrol_many(["ada", "bo"], faces(2))
    gallery.delete("ada")
    assert [(hit.identity, hit.match) for hit in gallery.identify(faces(2)[1])[0]] == [("bo", True)]


def test_default_grants_are_revoked_and_a_granted_user_works_under_row_security(postgres, server, funnel, role):
    server.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {role}, PUBLIC")
    Gallery(postgres, funnel).enrol("ada", faces(1))
    for table in ("dvpf_gallery", "dvpf_people"):
        assert server.execute(f"SELECT has_table_privilege('{role}', '{table}', 'SELECT, UPDATE')").fetchone() == (
            False,
        )
    server.execute(
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON dvpf_gallery, dvpf_people TO {role}; "
        f"ALTER TABLE dvpf_people ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON dvpf_people TO {role} USING (true)"
    )
    with Gallery(with_options(postgres, role=role), funnel) as gallery:
        gallery.enrol_many(["ada", "bo"], faces(2))
        assert gallery.verify("bo", faces(2)[1]).score == pytest.approx(1) and gallery.info().photos == 3


def test_an_earlier_format_is_read_by_anyone_and_upgraded_by_its_owner(postgres, server, role):
    folder = ROOT / "tests/fixtures/format_3/gallery"
    restore(folder, postgres)
    server.execute(f"GRANT ALL ON dvpf_gallery, dvpf_people TO {role}; CREATE PUBLICATION p FOR ALL TABLES")
    with Gallery(with_options(postgres, role=role)) as gallery:
        with pytest.raises(GalleryError, match=r"only the owner.*dvpf gallery calibrate"):
            gallery.delete("Ada")
        assert "Ada" in gallery
        Gallery(postgres).calibrate(0.5)
        gallery.delete("Ada")
        assert len(gallery) == 10


def test_a_burst_of_writers_waits_for_few_connections_and_holds_up_no_verification(postgres, server, funnel):
    gallery = Gallery(postgres, funnel)
    x = faces(31)
    gallery.enrol(30, x[30])
    others = "SELECT count(*) - 1, count(*) FILTER (WHERE wait_event_type = 'Lock') FROM pg_stat_activity "
    others += "WHERE datname = current_database() AND backend_type = 'client backend'"
    with ThreadPoolExecutor(30) as threads, connect(postgres) as writer, writer.transaction():
        writer.execute("SELECT FROM dvpf_gallery FOR UPDATE")
        enrolments = [threads.submit(gallery.enrol, person, x[person]) for person in range(30)]
        while server.execute(others).fetchone()[1] < 2 and not any(one.done() for one in enrolments):
            time.sleep(0.01)
        assert gallery.verify(30, x[30]) and not any(one.done() for one in enrolments)
    assert sum(one.result().photos for one in enrolments) == 30 and server.execute(others).fetchone()[0] <= 4


def test_the_index_is_used_only_while_it_finds_the_enrolled(postgres, funnel, monkeypatch):
    monkeypatch.setattr(postgres_store, "_RECALL_PROBES", 50)
    monkeypatch.setattr(postgres_store, "_OLDEST_PGVECTOR_TO_INDEX", (0, 8))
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


def test_no_index_is_built_by_an_unsafe_pgvector_or_beyond_its_width(postgres, server, tmp_path):
    server.execute("CREATE SCHEMA wide")
    with pytest.raises(GalleryError, match="at most 2,000 numbers") as caught:
        funnel = write_funnel(tmp_path / "wide.onnx", width=2048, impostors=None)
        Gallery(with_options(postgres, search_path="wide"), funnel).build_index()
    assert not isinstance(caught.value, StoreError)
    server.execute("UPDATE pg_extension SET extversion = '0.8.3' WHERE extname = 'vector'")
    with pytest.raises(GalleryError, match=r"pgvector 0\.8\.3 can become corrupt.*Install 0\.8\.4"):
        Gallery(postgres, write_funnel(tmp_path / "funnel.onnx")).build_index()
