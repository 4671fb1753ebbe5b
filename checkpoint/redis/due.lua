-- An alarm is a Wake of a thread or of one of its messages, as set_alarm writes it.

-- due returns the first alarms of up to limit due threads, oldest first. It passes over
-- the owners in the set skip, and the threads that keep refuses.
local function due(graphs, limit, skip, keep)
	local alarms = {}
	for _, graph in ipairs(graphs) do
		local seen, count = {}, 0
		walk('ZRANGEBYLEX', prefix .. 'due:' .. graph, '-', '(' .. stamp(1), function(member)
			local id, owner = string.match(member, '^([^%z]*)%z([^%z]*)', #never + 1)
			if skip[owner] or seen[id] then return end
			local alarm = { member = member, id = id, graph = graph, owner = owner, thread = load(id) }
			if alarm.thread and held(alarm.thread) or keep and not keep(alarm) then return end
			alarms[#alarms + 1], seen[id], count = alarm, true, count + 1
			return count == limit
		end)
	end
	table.sort(alarms, function(a, b) return precedes(a.member, b.member) end)
	local first, seen = {}, {}
	for _, alarm in ipairs(alarms) do
		if not seen[alarm.id] and #first < limit then first[#first + 1], seen[alarm.id] = alarm, true end
	end
	return first
end

-- row_of returns an alarm's thread, or what stands for one that has only mail.
local function row_of(alarm)
	if alarm.thread and alarm.thread.last > 0 then return alarm.thread end
	return {
		id = alarm.id, graph = alarm.graph, labels = alarm.owner == '' and '{}' or cjson.encode { owner = alarm.owner },
		incarnation = '', token = '', status = '', wake = never, created = never, updated = never, first = 0, base = 0, last = 0,
	}
end

function api.due(limit, graph, status, labels)
	local graphs, wants = graph == '' and call('SMEMBERS', prefix .. 'graphs') or { '', graph }, cjson.decode(labels)
	local function matches(alarm)
		local row = row_of(alarm)
		for key, value in pairs(wants) do
			if cjson.decode(row.labels)[key] ~= value then return false end
		end
		return status == '' or status == row.status
	end
	local reply = { 'ok' }
	for _, alarm in ipairs(due(graphs, tonumber(limit), {}, matches)) do add_row(reply, row_of(alarm)) end
	return reply
end

local short_records, short_bytes = 64, 256 * 1024

-- short_log returns the records from a thread's Base, unless they are many, large or not all there.
local function short_log(t)
	local records, size = {}, 0
	if not t or t.last == 0 or t.last - t.base >= short_records then return {} end
	for seq = t.base, t.last do
		local data = call('LINDEX', t.log, int(seq - t.first))
		if not data or size + #data > short_bytes then return {} end
		records[#records + 1], size = data, size + #data
	end
	return records
end

-- take replies with the time, the next Wake or else latest, and the threads.
function api.take(token, ttl, limit, graphs, owners, latest)
	local skip, next_wake = {}, latest
	graphs = cjson.decode(graphs)
	for _, owner in ipairs(cjson.decode(owners)) do skip[owner] = true end
	for _, graph in ipairs(graphs) do
		local member = call('ZRANGEBYLEX', prefix .. 'due:' .. graph, '[' .. stamp(1), '(' .. next_wake, 'LIMIT', 0, 1)[1]
		if member then next_wake = string.sub(member, 1, #never) end
	end
	local reply = { 'ok', stamp(0), next_wake }
	for _, alarm in ipairs(due(graphs, tonumber(limit), skip)) do
		local records = short_log(alarm.thread)
		add_claimed(reply, alarm.id, alarm.thread, token, ttl)
		reply[#reply + 1] = int(#records)
		add_all(reply, records)
	end
	return reply
end
