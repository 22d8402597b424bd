-- Lists a URL as warmed, and declares the list whole.
local head, warmed, url, listing = KEYS[1], KEYS[2], ARGV[1], ARGV[2]

if type(redis.pcall('HLEN', warmed)) == 'table' then
  redis.call('DEL', warmed)
end
-- A listing has 12 bytes that end in its epoch, and then its sequence number. The later one stays.
local present = redis.call('HGET', warmed, url)
if present and #present >= 20 and #listing >= 20 and present:sub(5, 12) == listing:sub(5, 12)
  and struct.unpack('>I8', present, 13) > struct.unpack('>I8', listing, 13) then
  listing = present
end
redis.call('HSET', warmed, 'state', 'whole', url, listing)
-- The next sync repairs a damaged head, and sets this itself.
redis.pcall('HSET', head, 'warmed', '1')
return { 1 }
