from torch2trtkit.runtime.cache import GraphCache


def use(cache, keys):
	"""Returns how many entries were made."""
	made = 0
	for key in keys:
		if cache.get(key) is None and cache.wants(key):
			cache.make_room()
			cache.entries[key] = key
			made += 1
		assert len(cache.entries) <= cache.capacity
	return made


def test_a_shape_seen_once_gets_no_graph():
	cache = GraphCache(4)
	assert use(cache, [1, 2, 3, 1]) == 1 and list(cache.entries) == [1]


def test_a_cycle_of_many_shapes_does_not_thrash():
	assert use(GraphCache(4), [1 + step % 50 for step in range(10_000)]) == 4


def test_a_new_favourite_displaces_an_old_one():
	cache = GraphCache(2)
	use(cache, [1, 2] * 5000)
	use(cache, [2, 3] * 2000)
	assert set(cache.entries) == {2, 3}


def test_no_capacity_means_no_graphs():
	assert use(GraphCache(0), [1] * 100) == 0
