-- Apply a change's first batch, and leave its staged ones for any client to apply.
-- Returns 0, and writes nothing, if the caller must work the change out again.

if redis.call('EXISTS', key('unfinished')) == 1
  or (redis.call('HGET', key('versions'), 'aggregates') or '') ~= call.version
  or redis.call('LLEN', key_for('staged', call.change)) ~= call.staged then
  return 0
end
note_operator_write()
if call.staged > 0 then
  redis.call('RENAME', key_for('staged', call.change), key('unfinished'))
  redis.call('PERSIST', key('unfinished'))
end
apply_batch(call.batch)
return 1
