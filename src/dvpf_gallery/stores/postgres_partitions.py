"""Put a partitioned table in the place of a gallery's table of people. Every statement on it stays as it is."""

from dvpf_gallery.errors import GalleryError
from dvpf_gallery.stores.postgres_records import PostgresRecords

_TABLE = "'dvpf_people'::regclass"  # the gallery's schema leads the search path
_WITH_PARTITIONS = f"(SELECT {_TABLE} UNION SELECT relid FROM pg_partition_tree({_TABLE}))"
_NOT_CARRIED_OVER = {
    "row security": f"pg_class WHERE relrowsecurity AND oid IN {_WITH_PARTITIONS}",
    "a trigger": f"pg_trigger WHERE tgrelid IN {_WITH_PARTITIONS}",
    "a publication": "pg_publication_tables WHERE schemaname = current_schema() "
    f"AND tablename IN (SELECT relname FROM pg_class WHERE oid IN {_WITH_PARTITIONS})",
}
# Left to itself the planner adds one worker whenever a table triples. With this, the server's own limit decides.
_MOST_WORKERS = 1024


def _check_replaceable(records: PostgresRecords) -> None:
    for what, found_in in _NOT_CARRIED_OVER.items():
        if records.run(f"SELECT 1 FROM {found_in}").fetchone():
            raise GalleryError(
                f"The people of {records.store} have {what}, which a new table would lack. Nothing was changed. Take "
                "that away while you partition, and then give it to the new dvpf_people."
            )


def _act_as_owner(records: PostgresRecords) -> None:
    """Make new tables for the same owner and in the same tablespace, which may be the only encrypted one."""
    records.run(
        "SELECT set_config('role', pg_get_userbyid(relowner), true), set_config('default_tablespace', "
        "coalesce((SELECT spcname FROM pg_tablespace WHERE oid = reltablespace), ''), true) "
        f"FROM pg_class WHERE oid = {_TABLE}"
    )


def _copy_grants(records: PostgresRecords, table: str) -> None:
    query = (
        "SELECT format('GRANT %%s ON %%I TO %%s %%s', privilege_type, %s::text, "
        "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, "
        f"CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END) FROM pg_class, aclexplode(relacl) WHERE oid = {_TABLE}"
    )
    for (grant,) in records.run(query, table).fetchall():
        records.connection.execute(grant)


def partition(records: PostgresRecords, count: int) -> None:
    """Copy everyone into so many partitions. Readers wait only for the exchange at the end."""
    table, parts = f"dvpf_people_in_{count}", [f"dvpf_people_{number}_of_{count}" for number in range(count)]
    if records.exists(parts[0]):
        return
    _check_replaceable(records)
    _act_as_owner(records)
    like = "LIKE @dvpf_people INCLUDING STORAGE INCLUDING IDENTITY"
    records.run(f"CREATE TABLE @{table} ({like}) PARTITION BY HASH (identity)")
    for number, part in enumerate(parts):
        records.run(
            f"CREATE TABLE @{part} PARTITION OF @{table} FOR VALUES WITH (MODULUS {count}, REMAINDER {number}) "
            f"WITH (parallel_workers = {_MOST_WORKERS})"
        )
    records.keep_out_of_statistics(table)
    records.revoke_default_grants(table, f"{table}_slot_seq", *parts)
    _copy_grants(records, table)
    copied = records.run(f"INSERT INTO @{table} OVERRIDING SYSTEM VALUE SELECT * FROM @dvpf_people").rowcount
    records.check_count(copied)
    records.run(f"ALTER TABLE @{table} ADD PRIMARY KEY (identity)")
    records.run(f"CREATE INDEX ON @{table} (spelling) WHERE spelling IS NOT NULL")
    records.run(f"SELECT setval('{table}_slot_seq', nextval(pg_get_serial_sequence('dvpf_people', 'slot')), false)")
    records.run(f"ANALYZE @{table}")
    records.run("DROP TABLE @dvpf_people")
    records.run(f"ALTER TABLE @{table} RENAME TO dvpf_people")
    records.run(f"ALTER SEQUENCE @{table}_slot_seq RENAME TO dvpf_people_slot_seq")
