-- The scripts in src/store/redis/lua run in Redis's Lua 5.1, after the constants in script.rs.
std = 'lua51'
read_globals = {
  'redis', 'struct', 'KEYS', 'ARGV',
  'RECORD_ID_LEN', 'MAX_VARIANTS', 'CLOCK_SLACK_MICROS', 'AWAITED', 'UNAWAITED', 'BLANK',
}
max_line_length = 120
