-- While any daemon sends ledger events, every script that changes a claim adds one to the stream `events`.

local MOST_EVENTS = 100000 -- that wait to be sent

local function events_are_on()
  return now < meta_number('events_until')
end

-- Lua would write a position with only 14 of its digits.
local function add_event(position, event)
  set_meta('event_position', string.format('%.0f', position))
  event.time = now / 1000
  redis.call('XADD', key('events'), 'MAXLEN', '~', MOST_EVENTS, '*', 'position', meta.event_position, 'event', cjson.encode(event))
end

-- `why` is created, confirmed, expired, or the reason for a release.
local function note_claim_event(claim, host, why)
  if not events_are_on() then return end
  local instance, is_release = claim.instance, why ~= 'created' and why ~= 'confirmed' and why ~= 'expired'
  set_meta('event_claims', meta_number('event_claims') + (why == 'created' and 1 or -1))
  add_event(meta_number('event_position') + 1, {
    event = is_release and 'claim.released' or 'claim.' .. why,
    reason = is_release and why or nil,
    instance_uuid = instance.uuid,
    host = host,
    node = claim.node,
    resources = instance.resources,
    project_id = instance.project_id,
  })
end
