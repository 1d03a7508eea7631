-- A worker tells the sync of a Nova cloud what to read again. Returns the time, and how far the sync is.

for uuid, node in pairs(call.written or NONE) do
  local claim = get_json('claims', uuid)
  if claim and claim.node == node then
    claim.written = now
    put_claim(claim)
  end
end
for _, subject in ipairs(call.subjects) do
  redis.call('ZADD', key('prompts'), now, subject)
end
if call.whole_pass then set_meta('sync_wanted', now) end
finish()
return {now, redis.call('EXISTS', key('sync_leader')), meta_number('sync_done')}
