-- Deletes a record, if it is still that of the entry with this id.
local records, field, id = KEYS[1], ARGV[1], ARGV[2]

local record = redis.pcall('HGET', records, field)
if type(record) ~= 'string' or record:sub(5, RECORD_ID_LEN) ~= id then
  return { 0 }
end
return { redis.call('HDEL', records, field) }
