-- Runs one command, to show whether this server lets a script run it.
redis.call(unpack(ARGV))
return { 1 }
