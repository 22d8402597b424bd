-- Runs every command that the store needs on a scratch key, and leaves nothing behind.
-- The first is a write, so that a full or read-only Redis refuses it.
local key = KEYS[1]
local commands = {
  { 'SET', key, '', 'PX', '1000' }, { 'GET', key }, { 'STRLEN', key }, { 'PTTL', key }, { 'DEL', key },
  { 'PEXPIRE', key, '1000' }, { 'PERSIST', key },
  { 'HGET', key, '-' }, { 'HMGET', key, '-' }, { 'HLEN', key }, { 'HKEYS', key }, { 'HSCAN', key, '0' },
  { 'HDEL', key, '-' }, { 'HSET', key, '-', '' }, { 'DEL', key },
  { 'ZCARD', key }, { 'ZRANGEBYSCORE', key, '0', '0' },
}

for _, command in ipairs(commands) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    return redis.error_reply(reply.err .. ' (' .. command[1] .. ')')
  end
end
return { 1 }
