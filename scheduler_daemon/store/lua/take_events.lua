-- Keep ledger events on, drop the one that has been `sent`, and give the next to the one worker that sends them.
-- Returns the latest position, and the next event's id, position and text if the caller is to send it.

local TURN = 5000 -- milliseconds, after which another worker takes over from a silent one
local ON_WITHOUT_A_SENDER = 60 * 60 * 1000

local position, claims = meta_number('event_position'), redis.call('HLEN', key('claims'))
-- A position that starts from the clock is higher than any that Redis may have lost.
local fresh = math.max(position + 2, now * 1000)
if
  not events_are_on()
  or position < tonumber(call.seen)
  or meta_number('restarted') ~= meta_number('event_restart')
  or claims ~= meta_number('event_claims') -- an agent or a daemon of release 1 notes no events
then
  add_event(fresh, {event = 'ledger.reset'})
end
redis.call('HSET', key('meta'), 'events_until', now + ON_WITHOUT_A_SENDER, 'event_claims', claims, 'event_restart', meta.restarted or 0)
redis.call('PEXPIRE', key('events'), ON_WITHOUT_A_SENDER)

if call.sent then redis.call('XDEL', key('events'), call.sent) end
local is_free = meta.event_sender == call.sender or now > meta_number('event_turn_ends')
local entry = is_free and not call.stops and redis.call('XRANGE', key('events'), '-', '+', 'COUNT', 1)[1]
if is_free then
  redis.call('HSET', key('meta'), 'event_sender', call.sender, 'event_turn_ends', entry and now + TURN or 0)
end
return entry and {meta.event_position, entry[1], entry[2][2], entry[2][4]} or {meta.event_position}
