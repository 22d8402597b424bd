-- The scripts in src/store/redis/lua run in Redis's Lua 5.1, after the constants in script.rs. Some run after lease.lua too.
std = 'lua51'
read_globals = {
  'redis', 'struct', 'KEYS', 'ARGV',
  'RECORD_ID_LEN', 'MAX_VARIANTS', 'CLOCK_SLACK_MICROS', 'YIELD_MILLIS',
  'read_lease', 'wake_waiters', 'release',
}
files['src/store/redis/lua/lease.lua'] = { ignore = { '211/release' } }
max_line_length = 120
