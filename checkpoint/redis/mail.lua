-- A message's place is its thread's ID, NUL, 16 digits of its Seq, and its own ID.

local function message_key(thread, id) return prefix .. 'message:' .. #thread .. ':' .. thread .. ':' .. id end

local function mailbox_range(thread) return '[' .. thread .. '\0', '(' .. thread .. '\1' end

-- load_message leaves out the body.
local function load_message(thread, id)
	local m = { thread = thread, id = id, key = message_key(thread, id) }
	m.seq, m.graph, m.owner, m.opens, m.wake, m.posted = unpack(call('HMGET', m.key, 'seq', 'graph', 'owner', 'opens', 'wake', 'posted'))
	return m.seq and m
end

local function message_at(place)
	local nul = string.find(place, '\0', 1, true)
	return load_message(string.sub(place, 1, nul - 1), string.sub(place, nul + 17))
end

local function add_message(reply, m)
	return add_all(reply, { m.thread, m.id, m.graph, m.owner, m.opens, m.seq, m.wake, m.posted, call('HGET', m.key, 'body') })
end

local function mailbox(thread) return call('ZRANGEBYLEX', prefix .. 'mail', mailbox_range(thread)) end

local function index_message(m, add)
	local place = m.thread .. '\0' .. m.seq .. m.id
	set_member('mail', place, add)
	if m.opens == '1' then set_member('openers', place, add) end
	if m.owner ~= '' then set_member('owned:' .. m.owner, place, add) end
	set_alarm(m.graph, m.wake, m.thread, m.owner, m.seq, add)
end

local function insert_message(m, body)
	m.key, m.seq, m.posted = message_key(m.thread, m.id), string.format('%016.0f', call('INCR', prefix .. 'posts')), stamp(0)
	if m.wake == never then m.wake = m.posted end
	call('HSET', m.key, 'seq', m.seq, 'graph', m.graph, 'owner', m.owner, 'opens', m.opens, 'wake', m.wake, 'posted', m.posted, 'body', body)
	index_message(m, true)
end

local function discard_message(m)
	index_message(m, false)
	call('UNLINK', m.key)
end

-- update_mail applies a write's Ack and Park, each of which is JSON or empty.
local function update_mail(thread, ack, park)
	for _, id in ipairs(ack == '' and {} or cjson.decode(ack)) do
		local m = load_message(thread, id)
		if m then discard_message(m) end
	end
	for id, wake in pairs(park == '' and {} or cjson.decode(park)) do
		local m = load_message(thread, id)
		if m then
			set_alarm(m.graph, m.wake, thread, m.owner, m.seq, false)
			set_alarm(m.graph, wake, thread, m.owner, m.seq, true)
			call('HSET', m.key, 'wake', wake)
		end
	end
end

-- identity returns a thread's graph and owner, if it has them yet.
local function identity(thread)
	local t = load(thread)
	if t and t.last > 0 then return t.graph, owner_of(t) end
	local from, to = mailbox_range(thread)
	local place = call('ZRANGEBYLEX', prefix .. 'openers', from, to, 'LIMIT', 0, 1)[1]
	if not place then return nil end
	local opener = message_at(place)
	return opener.graph, opener.owner
end

function api.post(thread, id, graph, owner, opens, wake, urgent, limit, body)
	local its_graph, its_owner = identity(thread)
	if its_graph then
		if graph ~= '' and graph ~= its_graph or owner ~= '' and owner ~= its_owner then return { 'conflict' } end
		graph, owner = its_graph, its_owner
	end
	local m = load_message(thread, id)
	if m then return add_message({ 'ok' }, m) end
	if urgent ~= '1' and call('ZLEXCOUNT', prefix .. 'mail', mailbox_range(thread)) >= tonumber(limit) then return { 'full' } end
	m = { thread = thread, id = id, graph = graph, owner = owner, opens = opens, wake = wake }
	insert_message(m, body)
	notify('posted', thread)
	return add_message({ 'ok' }, m)
end

-- mail walks the places from low to high or, if threads is not empty, those of them in
-- these mailboxes. The caller has left out the threads that lie outside the range.
function api.mail(limit, owner, due, low, high, threads)
	local reply, wanted = { 'ok' }, tonumber(limit)
	local key = prefix .. (owner == '' and 'mail' or 'owned:' .. owner)
	local function visit(place)
		local m = message_at(place)
		if due == '1' and m.wake > stamp(0) then return end
		add_message(reply, m)
		wanted = wanted - 1
		return wanted == 0
	end
	if threads == '' then
		walk('ZRANGEBYLEX', key, '[' .. low, '(' .. high, visit)
		return reply
	end
	for _, thread in ipairs(cjson.decode(threads)) do
		local from, to = mailbox_range(thread)
		if precedes(from, '[' .. low) then from = '[' .. low end
		if wanted > 0 then walk('ZRANGEBYLEX', key, from, to, visit) end
	end
	return reply
end
