"""An SQLite gallery rules people out by rough scores, and must still find just what scoring everyone finds."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dvpf_gallery import Gallery, calibration
from dvpf_gallery.compact import TILE_ROWS, Compact, RoughQueries
from dvpf_gallery.nearest import _reached_by
from dvpf_gallery.scores import blinded, paired_scores, scores, unit
from dvpf_gallery.stores import sqlite_file
from dvpf_gallery.stores.records import History, People, Person
from gallery_support import WIDTH, faces, write_funnel

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
SEEDS = st.integers(0, 2**32)
KINDS = st.sampled_from(["spread", "crowded", "near ties", "ties", "spiky", "signs"])


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """A few hundred people fill several pages and runs, and a few probes several threads."""
    monkeypatch.setattr("dvpf_gallery.stores.pages._MOST_TILES", 2)
    monkeypatch.setattr("dvpf_gallery.compact._PRODUCTS_PER_RUN", 2**13)
    monkeypatch.setattr("dvpf_gallery.nearest._FEWEST_TO_MERGE", 8)
    monkeypatch.setattr(sqlite_file, "_SETTINGS", ["PRAGMA synchronous = OFF"])


def releases(kind, count, blocks, rng):
    z = rng.standard_normal((count, WIDTH), np.float32)
    few = faces(count // 20 + 1)[rng.integers(count // 20 + 1, size=count)]
    kinds = {"crowded": z + 30, "near ties": few + z / 100, "ties": few, "spiky": z**5, "signs": np.sign(z)}
    return blinded(unit(kinds.get(kind, z)), blocks=blocks)


def stored(gallery):
    people = gallery._store.sample(len(gallery))
    return [int(person.key[1:]) for person in people], np.array([person.template for person in people])


@pytest.mark.slow
@pytest.mark.parametrize("blocks", [0, 4])
@settings(max_examples=12)
@given(
    SEEDS,
    KINDS,
    st.lists(st.tuples(KINDS, st.integers(1, 300), st.sampled_from([0, 0.02, 0.5, 1])), min_size=1, max_size=2),
    st.sampled_from([1, 2, 9]),
    st.sampled_from([1, 5, 150]),
)
def test_a_search_finds_what_scoring_everyone_finds(funnel, blocks, seed, asked, changes, probes, top_k):
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        gallery = Gallery(Path(folder, "people.db"), funnel)
        for kind, count, leaving in [(asked, 300, 0), *changes]:
            enrolled = list(gallery)
            gallery.delete_many([person for person in enrolled if rng.random() < leaving])
            names = rng.choice(4000, count, replace=False)  # some are there, and get another template
            gallery.enrol_many(names, releases(kind, count, blocks, rng), released=True, force=True)
            z = blinded(releases(asked, probes, blocks, rng) * rng.choice([-1, 1]), blocks=blocks).astype(np.float32)
            identities, templates = stored(gallery)
            found = gallery.identify(z, top_k=top_k, threshold=0.4, released=True)
            for probe, hits in zip(unit(z), found, strict=True):
                exact = paired_scores(probe, templates, blocks=blocks)
                best = np.argsort(-exact, kind="stable")[:top_k]
                expected = [(identities[at], float(exact[at]), float(exact[at]) > 0.4) for at in best]
                assert [(hit.identity, hit.score, hit.match) for hit in hits] == expected


@given(SEEDS, st.integers(1, 9), st.integers(9, 5000))
def test_a_floor_is_reached_by_enough_rows_and_by_few_more(seed, count, rows):
    values = np.random.default_rng(seed).permutation(2 * rows).reshape(2, rows)
    reaching = (values >= _reached_by(count, values)[:, None]).sum(1)
    assert (count <= reaching).all() and (reaching <= count + 6).all()


@given(SEEDS, KINDS, KINDS, st.sampled_from([0, 1, 4]), st.sampled_from([1, 3]))
def test_no_rough_score_is_further_off_than_it_says(seed, enrolled, asked, blocks, probes):
    rng = np.random.default_rng(seed)
    templates, queries = releases(enrolled, TILE_ROWS, blocks, rng), releases(asked, probes, blocks, rng)
    compact = Compact(1, WIDTH, blocks, abs(templates).max())
    compact.write(templates, np.arange(1))
    (rough,) = compact.scores(RoughQueries(queries, blocks), TILE_ROWS)
    off = abs(rough.values * rough.units[:, None] - scores(queries, templates, blocks=blocks))
    assert (off.max(1) <= rough.errors).all() and rough.errors.max() < 0.1


def test_the_best_person_is_found_when_every_rounding_is_against_them(tmp_path):
    gallery = Gallery(tmp_path / "people.db", write_funnel(tmp_path / "funnel.onnx"))
    step = Compact(1, WIDTH, 0, 0.99).limit / 127
    z = np.zeros((40, WIDTH), np.float32)
    z[:, 1:] = 0.51 * step  # which is rounded up
    z[:, 1] = -1.1 * step
    z[-1, 1:] = 0.49 * step  # and this down
    z[:, 0] = np.sqrt(1 - np.square(z).sum(1))
    gallery.enrol_many(range(40), z, released=True)
    probe = np.sign(np.arange(WIDTH))
    assert gallery.identify(probe, top_k=1, threshold=0, released=True)[0][0].identity == 39


@pytest.mark.parametrize("blocks", [0, 4])
def test_the_threshold_is_the_one_that_scoring_all_pairs_gives(tmp_path, funnel, blocks):
    gallery = Gallery(tmp_path / "people.db", funnel)
    x = faces(700)
    gallery.enrol_many(range(707), np.vstack([x, x[[0] * 6 + [1]]]))
    templates, people = stored(gallery)[1], np.arange(707)
    alike = gallery._store.header().evidence.beyond_strangers(707, WIDTH)
    plain, _ = calibration.calibrate_search(templates, people, [(templates, people, people)], 0.05, blocks, 707, alike)
    gallery.calibrate(0.05)
    (found,) = (one for name, one in gallery._store.header().measurements.items() if name == "false_alarms=0.05")
    assert (found.value, found.trials) == (pytest.approx(plain.value, abs=1e-6), plain.trials)


def test_a_deleted_person_leaves_both_copies_in_memory(tmp_path, funnel):
    gallery = Gallery(tmp_path / "people.db", funnel)
    gallery.enrol_many(range(1, 4), faces(3))
    for leaving, left in (([], [1, 2, 3]), ([1, 3], [2])):
        gallery.delete_many(leaving)
        gallery.identify(faces(1), threshold=0.5)
        _, templates, compact, _ = gallery._store._pages._pages[0].searched
        copies = (templates.any(1), compact._codes[0].any((0, 1)), compact._offsets[0].any((0, 1)))
        assert [np.flatnonzero(copy).tolist() for copy in copies] == [left] * 3


def test_templates_load_from_an_sqlite_that_stops_joining_at_a_zero_byte(tmp_path, funnel, monkeypatch):
    class Joined(list):
        def step(self, record, _):
            self.append(record)

        def finalize(self):
            return b"".join(self).partition(b"\0")[0]

    begin = sqlite_file.SqliteRecords.__init__

    def with_older_function(records, store, connection):
        connection.create_aggregate("group_concat", 2, Joined)
        begin(records, store, connection)

    monkeypatch.setattr(sqlite_file.SqliteRecords, "__init__", with_older_function)
    gallery = Gallery(tmp_path / "people.db", funnel)
    names = ["ada", "b" * 200, 7]
    gallery.enrol_many(names, faces(3))
    assert [hits[0].identity for hits in gallery.identify(faces(3), threshold=0.5)] == names


@given(st.lists(st.binary(min_size=1, max_size=130), max_size=4), st.booleans())
def test_people_are_packed_as_each_alone_is(keys, with_history):
    numbers = np.arange(len(keys))
    people = People(keys, faces(len(keys)), numbers + 1, numbers / 3, numbers, np.stack([numbers, -numbers], 1))
    alone = [
        Person(*fields, History(*history) if with_history else None) for *fields, history in zip(*people, strict=True)
    ]
    assert people.pack(with_history) == [person.pack() for person in alone]
