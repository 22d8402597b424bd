-- Tells whether a URL is listed as warmed. It writes nothing.
local head, warmed, url = KEYS[1], KEYS[2], ARGV[1]
local NO_LIST, LOST, UNLISTED, LISTED = 0, 1, 2, 3

local found = redis.pcall('HMGET', warmed, 'state', url)
if found[1] == 'whole' then
  return found[2] and { LISTED, found[2] } or { UNLISTED }
end
if found.err or found[1] or redis.pcall('HGET', head, 'warmed') == '1' then
  return { LOST }
end
return { NO_LIST }
