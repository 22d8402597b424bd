-- Calls `run`, which is another script, several times. Each call has a count of keys, a count of arguments, and those.
-- The last argument is that of every call, if the script reads the clock.
-- A node takes a long silence for a fault, so the reply must not take much longer to arrive than one large record does.
local MOST_REPLY_BYTES = 65536
local replies, bytes, key, at = { 1 }, 0, 1, 1
while at < #ARGV and bytes < MOST_REPLY_BYTES do
  local keys, count = tonumber(ARGV[at]), tonumber(ARGV[at + 1])
  local args = { unpack(ARGV, at + 2, at + 1 + count) }
  if READS_CLOCK then
    args[count + 1] = ARGV[#ARGV]
  end
  local has_run, reply = pcall(run, { unpack(KEYS, key, key + keys - 1) }, args)
  -- Redis checks maxmemory only until a script's first write, so the calls after a refused one must be sent again.
  if not has_run or reply.err then
    break
  end
  replies[#replies + 1] = reply
  for _, item in ipairs(reply) do
    bytes = bytes + (type(item) == 'string' and #item or 0)
  end
  key, at = key + keys, at + 2 + count
end
return replies
