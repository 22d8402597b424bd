-- Unlists a URL, unless it has been warmed again since the caller read its listing.
local warmed, url, listing = KEYS[1], ARGV[1], ARGV[2]

if redis.pcall('HGET', warmed, url) ~= listing then
  return { 0 }
end
return { redis.call('HDEL', warmed, url) }
