//! The process's limit on open files, which each socket counts against.

/// For Redis, the admin port's connections, and idle connections to the app.
const RESERVE: u64 = 512;

/// Raises the limit as far as it goes, and warns if that is too low for so many clients.
pub fn raise_limit(max_connections: usize) {
    // The usual soft limit, 1,024, is less than one herd.
    let limit = match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(limit) => limit,
        Err(error) => return tracing::warn!(%error, "cannot raise the limit on open files"),
    };
    // Each client may need a connection to the app beside its own.
    let needed = 2 * max_connections as u64 + RESERVE;
    if limit < needed {
        tracing::warn!(
            limit,
            needed,
            "the limit on open files is too low for --max-connections, so a busy node will answer 502; \
             raise it (ulimit -n, LimitNOFILE) or lower --max-connections"
        );
    }
}
