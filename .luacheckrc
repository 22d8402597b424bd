-- The scripts in src/store/redis/lua run in Redis's Lua 5.1.
std = 'lua51'
read_globals = { 'redis', 'struct', 'KEYS', 'ARGV' }
max_line_length = 110
