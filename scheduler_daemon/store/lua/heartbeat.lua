-- Heartbeats carry the digest of the last report. They reach the feed only when a node comes back up.

local answers = {}
for index, beat in ipairs(call.beats) do
  local answer, current = out_of_order(beat), get_json('agents', beat.node)
  if not answer and not (current and current.digest == beat.digest and state_of(beat.node)) then
    answer = 'resend'
  elseif not answer then
    note_message(beat, beat.digest)
    redis.call('ZADD', key('beats'), now, beat.node)
    set_fields(beat.node, {up = true})
  end
  answers[index] = answer or 'ok'
end
finish()
return {identity(), answers}
