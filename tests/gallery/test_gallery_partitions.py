"""A large gallery in PostgreSQL: partitions, and the server's parallel scan."""

import numpy as np
import pytest

from dvpf_gallery import Gallery, GalleryError, GalleryWarning
from dvpf_gallery.stores import postgres as postgres_store
from gallery_support import connect, faces, photos_of, restore, with_options
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
X = faces(301)


def plan_of_a_search(gallery, monkeypatch):
    import psycopg

    lines, execute = [], psycopg.Connection.execute

    def explaining(connection, statement, values=None, **options):
        if "AS score" in statement:
            lines.extend(line for (line,) in execute(connection, f"EXPLAIN {statement}", values))
        return execute(connection, statement, values, **options)

    with monkeypatch.context() as patch:
        patch.setattr(psycopg.Connection, "execute", explaining)
        gallery.identify(X[0], threshold=0.5)
    return "\n".join(lines)


@pytest.mark.parametrize("blocks", [0, 4])
def test_workers_scan_the_table_or_its_partitions_and_find_the_same(postgres, funnel, monkeypatch):
    as_if_large = {"parallel_setup_cost": 0, "parallel_tuple_cost": 0, "min_parallel_table_scan_size": 0}
    gallery = Gallery(with_options(postgres, max_parallel_workers_per_gather=6, **as_if_large), funnel)
    gallery.enrol_many(range(300), X[:300])
    before = (list(gallery), gallery.identify(photos_of(X[:3])), gallery.calibrate(0.1))
    assert "Parallel Seq Scan on dvpf_people" in plan_of_a_search(gallery, monkeypatch)
    gallery.partition(3)
    plan = plan_of_a_search(gallery, monkeypatch)
    assert "Workers Planned: 6" in plan and plan.count("Parallel Seq Scan on dvpf_people_") == 3
    assert (list(gallery), gallery.identify(photos_of(X[:3])), gallery.calibrate(0.1)) == before


def test_partitions_keep_the_owner_and_grants_and_stay_closed_and_unsampled(postgres, server, funnel, role, cli):
    server.execute(f"CREATE EXTENSION vector; GRANT CREATE ON SCHEMA public TO {role}")
    gallery = Gallery(with_options(postgres, role=role), funnel)
    gallery.enrol_many([f" {n}" for n in range(20)], X[:20])
    server.execute(f"ALTER DEFAULT PRIVILEGES FOR ROLE {role} GRANT ALL ON TABLES TO PUBLIC")
    server.execute("GRANT SELECT ON dvpf_people TO pg_monitor")
    for count in (2, 4, 4, 2):
        cli("gallery", "partition", postgres, count)
    gallery.enrol_many(["new", "3"], X[[20, 3]])
    gallery.delete(5)
    assert list(gallery)[-2:] == ["new", " 3"] and len(gallery) == 20 and gallery.verify(3, X[3])
    server.execute("ANALYZE")
    tables = "SELECT relname, relowner::regrole::text, has_table_privilege('pg_monitor', oid, 'SELECT'), "
    tables += "has_table_privilege('public', oid, 'SELECT') FROM pg_class WHERE relname ^@ 'dvpf_people' "
    assert server.execute(f"{tables} AND relkind IN ('r', 'p') ORDER BY 1").fetchall() == [
        (f"dvpf_people{part}", role, not part, False) for part in ("", "_0_of_2", "_1_of_2")
    ]
    sampled = server.execute("SELECT DISTINCT attname FROM pg_stats WHERE tablename ^@ 'dvpf_people'").fetchall()
    assert {name for (name,) in sampled} == {"slot", "photos", "weight", "fitted_photos"}


@pytest.fixture
def indexed(postgres, funnel, monkeypatch):
    monkeypatch.setattr(postgres_store, "_RECALL_PROBES", 20)
    monkeypatch.setattr(postgres_store, "_OLDEST_PGVECTOR_TO_INDEX", (0, 8))
    gallery = Gallery(postgres, funnel)
    gallery.enrol_many(range(100), X[:100])
    assert gallery.build_index()
    return gallery


@pytest.mark.parametrize("blocks", [0])
def test_an_index_is_built_again_on_the_partitions(indexed, monkeypatch):
    indexed.partition(2)
    assert plan_of_a_search(indexed, monkeypatch).count("Index Scan") == 2
    assert [hits[0].identity for hits in indexed.identify(X[:9], threshold=0.5)] == list(range(9))


@pytest.mark.parametrize("blocks", [0])
def test_an_index_is_not_lost_unnoticed(indexed, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(GalleryError, match="can become corrupt"):
        patch.setattr(postgres_store, "_OLDEST_PGVECTOR_TO_INDEX", (99,))
        indexed.partition(2)
    assert indexed.info().indexed
    monkeypatch.setattr(postgres_store, "_RECALL", 2)
    with pytest.warns(GalleryWarning, match="searches read every row"):
        indexed.partition(2)
    assert not indexed.info().indexed


@pytest.mark.parametrize(("stored", "probes"), [("format_3", "expected.npz"), ("format_6", "faces.npy")])
def test_an_earlier_releases_gallery_can_be_partitioned(postgres, stored, probes):
    folder = ROOT / "tests/fixtures" / stored / "gallery"
    restore(folder, postgres)
    x = np.load(folder / probes)
    x = x["probes"] if probes.endswith("z") else x
    gallery = Gallery(postgres, folder / "funnel.onnx")
    before = gallery.identify(x, threshold=0.5)
    gallery.partition(2)
    assert gallery.identify(x, threshold=0.5) == before and before[0][0]


def test_a_dump_of_a_partitioned_gallery_opens(postgres):
    earlier = ROOT / "tests/fixtures/format_6/gallery"
    restore(ROOT / "tests/fixtures/format_7/partitioned_gallery", postgres)
    gallery, x = Gallery(postgres, earlier / "funnel.onnx"), np.load(earlier / "faces.npy")
    with connect(postgres) as server:
        assert server.execute("SELECT count(DISTINCT tableoid) FROM dvpf_people").fetchone() == (2,)
    best = gallery.identify(x[0], threshold=0.5)[0][0]
    assert best and gallery.verify(best.identity, x[0], threshold=0.5).score == pytest.approx(best.score)


def test_what_a_new_table_would_lose_is_refused(postgres, funnel, role, tmp_path):
    gallery = Gallery(postgres, funnel)
    gallery.enrol("ada", X[0])
    trigger = "BEFORE UPDATE ON dvpf_people FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"
    security = "ALTER TABLE dvpf_people {}ABLE ROW LEVEL SECURITY"
    with connect(postgres) as server:
        for named, create, drop in (
            ("row security", security.format("EN"), security.format("DIS")),
            ("a trigger", f"CREATE TRIGGER t {trigger}", "DROP TRIGGER t ON dvpf_people"),
            ("a publication", "CREATE PUBLICATION p FOR ALL TABLES", "DROP PUBLICATION p"),
            ("view v depends", "CREATE VIEW v AS SELECT slot FROM dvpf_people", "DROP VIEW v"),
        ):
            server.execute(create)
            with pytest.raises(GalleryError, match=f"{named}.*Nothing was changed"):
                gallery.partition(2)
            server.execute(drop)
        server.execute(f"ALTER ROLE {role} LOGIN; GRANT ALL ON dvpf_gallery, dvpf_people TO {role}")
        with pytest.raises(GalleryError, match="Only the owner"):
            Gallery(f"{postgres}&user={role}").partition(2)
        assert server.execute("SELECT relkind FROM pg_class WHERE relname = 'dvpf_people'").fetchone() == ("r",)
    with pytest.raises(GalleryError, match="from 1 to 256"):
        gallery.partition(0)
    with pytest.raises(GalleryError, match="Only a PostgreSQL gallery"):
        Gallery(tmp_path / "people.db", funnel).partition(2)
