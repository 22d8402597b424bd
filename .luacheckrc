-- The scripts in src/store/redis/lua run in Redis's Lua 5.1, after the constants in script.rs.
-- Some run after lease.lua or buckets.lua too.
std = 'lua51'
read_globals = {
  'redis', 'struct', 'KEYS', 'ARGV',
  'RECORD_ID_LEN', 'MAX_VARIANTS', 'CLOCK_SLACK_MICROS', 'YIELD_MILLIS',
  'BUCKETS', 'BUCKET_DEPTH', 'LOG_TAIL', 'LOG_WINDOW', 'PUSH_PAUSE_MICROS', 'PUSH_BURST',
  'read_lease', 'wake_waiters', 'release',
  'PURGE_LEN', 'PAGE', 'digits', 'read_mark', 'with_purge', 'with_purges',
}
files['src/store/redis/lua/lease.lua'] = { ignore = { '211/release' } }
files['src/store/redis/lua/buckets.lua'] = { ignore = { '211' } }
max_line_length = 120
