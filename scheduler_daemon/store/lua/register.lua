-- Give an agent the node, and its last report. A stand-in may not take a node from a live agent.

if call.stand_in and has_live_agent(call.node) then
  return {identity(), 0, '', ''}
end
local facts = redis.call('HGET', key('nodes'), call.node) or ''
return {identity(), next_agent_number(call.node), facts, redis.call('HGET', key('instances'), call.node) or '[]'}
