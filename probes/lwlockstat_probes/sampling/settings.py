"""The server's version, and the settings that bear on lock contention."""

from lwlockstat.capture.header import ServerInfo
from lwlockstat_probes.sampling.session import Session

# A fixed list, because captures get shared and other settings can hold secrets.
_SETTINGS = """
    autovacuum autovacuum_max_workers autovacuum_multixact_freeze_max_age backend_flush_after
    bgwriter_delay bgwriter_flush_after bgwriter_lru_maxpages bgwriter_lru_multiplier block_size
    checkpoint_completion_target checkpoint_flush_after checkpoint_timeout commit_delay
    commit_siblings commit_timestamp_buffers compute_query_id fsync full_page_writes
    hot_standby_feedback huge_pages io_method max_connections max_locks_per_transaction
    max_parallel_workers max_prepared_transactions max_wal_size max_worker_processes
    min_wal_size multixact_member_buffers multixact_offset_buffers notify_buffers
    pg_stat_statements.max pg_stat_statements.track pg_stat_statements.track_utility
    plan_cache_mode serializable_buffers shared_buffers shared_preload_libraries
    subtransaction_buffers synchronous_commit track_activities track_commit_timestamp
    track_counts track_io_timing transaction_buffers wal_buffers wal_compression wal_level
    wal_segment_size wal_sync_method
""".split()  # noqa: SIM905


def read_server_info(session: Session) -> ServerInfo:
    names = ",".join([*_SETTINGS, "server_version", "port", "data_directory"])
    # pg_settings leaves out what the role may not see, and what this version lacks.
    settings: dict[str, str] = dict(
        session.rows(f"SELECT name, setting FROM pg_settings WHERE name = ANY('{{{names}}}')")
    )
    version = settings.pop("server_version", None)
    port = settings.pop("port", None)
    directory = settings.pop("data_directory", None)
    return ServerInfo(
        version=version.split()[0] if version else None,
        major=session.major,
        data_directory=directory,
        port=int(port) if port else None,
        settings=settings,
    )
