-- Apply the next batch of a committed change. Returns how many are left.

local packed = redis.call('LINDEX', key('unfinished'), 0)
if packed then
  note_operator_write()
  apply_batch(cjson.decode(packed))
  redis.call('LPOP', key('unfinished'))
else
  redis.call('HDEL', key('meta'), 'changing') -- release 1 finishes a change without this
end
return redis.call('LLEN', key('unfinished'))
