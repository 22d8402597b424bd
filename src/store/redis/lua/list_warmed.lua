-- Lists a URL as warmed, and declares the list whole.
local head, warmed, url, listing = KEYS[1], KEYS[2], ARGV[1], ARGV[2]

if type(redis.pcall('HLEN', warmed)) == 'table' then
  redis.call('DEL', warmed)
end
redis.call('HSET', warmed, 'state', 'whole', url, listing)
-- The next sync repairs a damaged head, and sets this itself.
redis.pcall('HSET', head, 'warmed', '1')
return { 1 }
