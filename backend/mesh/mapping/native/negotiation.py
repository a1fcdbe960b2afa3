"""Scheduling and placement by negotiated congestion (after Friedman et al. 2009, SPR).

A move lifts one node with its routes, prices every PE in the cycles nearby, puts the node down on the
cheapest spot, give or take some noise, and routes it again. Anything may be violated on the way: a
cell overused, a link too short, a group split over banks. Each fault costs more the longer it lasts.

A *link* is an edge or an order; the edges come first. Times stay far above zero.
"""

from __future__ import annotations

from itertools import accumulate
from math import log

import cython

from backend.mesh.mapping.model import MappingProblem
from backend.mesh.mapping.native.congestion import Congestion, filled, ints
from backend.mesh.mapping.native.router import Router
from backend.mesh.mapping.native.routes import Routes

if not cython.compiled:
    from backend.mesh.mapping.native.congestion import ISSUE, OUT, READ, REG, SLOT_PRICE, WRITE
    from backend.mesh.mapping.native.router import FAR

COMPILED = cython.compiled

REACH = 4  # cycles that a move looks either way
SHORT_PRICE = 2500  # for each cycle that a link lacks
# How often in 100 a node moves though it is in nobody's way, and though only its result's route is.
IDLE_MOVES = 1
SOURCE_MOVES = 14

# Gumbel noise, in 256ths and shifted above zero: the cheapest spot after adding it is a Boltzmann draw.
GUMBEL = [int(256 * (7.7 + log(-log((k + 0.5) / 1024)))) for k in range(1024)]


def numbered(names: list[object]) -> list[int]:
    """Equal names get equal numbers, counting from 0, and None gets -1."""
    numbers: dict[object, int] = {}
    return [-1 if name is None else numbers.setdefault(name, len(numbers)) for name in names]


class Negotiation:
    def __init__(self, problem: MappingProblem, ii: int, seed: int, longest: int) -> None:
        """No value will wait more than `longest` cycles. Nothing is placed until `start`."""
        fabric = problem.fabric
        nodes = problem.nodes
        self.size = fabric.size
        self.ii = ii
        self.state = seed & 0x7FFFFFFF
        self.temperature = 0
        self.noise = ints(GUMBEL)
        self.moves = 0
        self.least = 1 << 30  # the fewest faults after any sweep
        self.staggered = any(node.latency > 1 or node.busy > 1 for node in nodes)
        self.describe_nodes(problem)
        self.describe_links(problem)
        registers = [len(problem.free_registers(pe)) for pe in range(fabric.size)]
        ports = [[FAR if n is None else n] * self.size for n in (fabric.bank_reads, fabric.bank_writes)]
        self.table = Congestion(ii, [[1] * self.size, registers, [1] * self.size, *ports])
        self.routes = Routes(
            self.table, [node.home is not None for node in nodes], self.values, self.staggered
        )
        sources = [list(row) for row in fabric.neighbours]
        self.router = Router(
            self.table, self.routes, sources, [n for row in fabric.hops for n in row], longest
        )
        self.total = filled((2 * REACH + 1) * self.size)

    def describe_nodes(self, problem: MappingProblem) -> None:
        nodes = problem.nodes
        self.nodes = len(nodes)
        self.allowed = filled(self.nodes * self.size)
        for number, node in enumerate(nodes):
            for pe in problem.pes_for(node):
                self.allowed[number * self.size + pe] = 1
        self.latency = ints([node.latency for node in nodes])
        self.busy = ints([node.busy for node in nodes])
        self.reads = ints([node.reads for node in nodes])
        self.writes = ints([node.writes for node in nodes])
        self.last = ints([node.last for node in nodes])
        self.bank = ints(numbered(list(problem.fabric.bank_of)))
        self.group = ints(numbered([node.group for node in nodes]))
        self.groups = len({node.group for node in nodes} - {None})
        self.members = filled(self.groups * (self.size + 1))  # in each bank, then in all
        self.group_history = filled(self.groups)
        self.key = ints(numbered([key for node in nodes for key in node.keys]))
        self.first_key = ints(accumulate([len(node.keys) for node in nodes], initial=0))
        self.holders = filled(len(self.key) * self.size)
        self.pe = filled(self.nodes, -1)
        self.time = filled(self.nodes)
        self.order = ints(range(self.nodes))

    def describe_links(self, problem: MappingProblem) -> None:
        links = problem.dependences
        self.links = len(links)
        self.values = len(problem.edges)
        self.source = ints([link.source for link in links])
        self.sink = ints([link.sink for link in links])
        self.delay = ints([link.delay for link in links])
        self.lag = ints([link.distance * self.ii for link in links])
        self.direct = ints([edge.direct for edge in problem.edges])
        self.link_history = filled(self.links)
        touching: list[list[int]] = [[] for _ in problem.nodes]
        for number, link in enumerate(links):
            for end in {link.source, link.sink}:
                touching[end].append(number)
        self.link = ints([n for row in touching for n in row])
        self.first_link = ints(accumulate(map(len, touching), initial=0))
        self.queue = filled(self.links)

    def start(self, pes: list[int], times: list[int], opens: int, closes: int) -> None:
        """Put each node down where told, or if its PE is -1, on the best spot near its time."""
        self.opens = opens
        self.closes = closes
        self.time = ints(times)
        for node in sorted(range(self.nodes), key=lambda node: (pes[node] < 0, times[node])):
            if pes[node] >= 0:
                self.put(node, pes[node], times[node])
            else:
                self.move(node)
        self.confine(opens, closes)

    def confine(self, opens: int, closes: int) -> None:
        """From now on every node issues at `opens` or later, and its result is ready by `closes`."""
        self.opens = opens
        self.closes = closes
        for node in range(self.nodes):
            time = self.time[node]
            if (
                time < opens
                or time + self.latency[node] > closes
                or (self.last[node] and (time + 1) % self.ii)
            ):
                self.move(node)

    def run(self, steps: int, goal: int) -> bool:
        """Negotiate until nothing is at fault and `waste` is under `goal`, or `steps` in all are taken."""
        with cython.nogil:
            faults = self.faults()
            while (faults or self.waste() >= goal) and self.steps() < steps:
                self.sweep(faults == 0)
                faults = self.faults()
                self.least = min(self.least, faults)
        return faults == 0 and self.waste() < goal

    def waste(self) -> int:
        """What routing spends, counted in register writes."""
        return 4 * self.routes.copies + self.routes.stays

    def steps(self) -> int:
        """The work done so far. A step is about one move on a 4x4 grid, and takes as long on any other."""
        return (self.router.work + 128 * self.moves) >> 9

    def shake(self) -> None:
        self.sweep(True)

    def random(self, limit: int) -> int:
        self.state = (self.state * 1103515245 + 12345) & 0x7FFFFFFF
        return (self.state >> 7) * limit >> 24

    def sweep(self, everything: bool) -> None:
        for done in range(self.nodes):
            pick = done + self.random(self.nodes - done)
            node = self.order[pick]
            self.order[pick] = self.order[done]
            self.order[done] = node
            if everything or self.random(100) < IDLE_MOVES or self.is_troubled(node):
                self.move(node)
        self.moves += 1
        self.table.remember()
        for link in range(self.links):
            self.link_history[link] = self.table.aged(self.link_history[link], self.is_broken(link))
        for group in range(self.groups):
            self.group_history[group] = self.table.aged(self.group_history[group], self.is_split(group))

    def faults(self) -> int:
        count = self.table.overuse
        for link in range(self.links):
            count += self.is_broken(link)
        for group in range(self.groups):
            count += self.is_split(group)
        return count

    def is_broken(self, link: int) -> bool:
        if link < self.values:
            return self.routes.writer[link] < 0
        return self.time[self.sink[link]] + self.lag[link] < self.time[self.source[link]] + self.delay[link]

    def is_split(self, group: int) -> bool:
        row = group * (self.size + 1)
        for bank in range(self.size):
            if self.members[row + bank]:
                return self.members[row + bank] < self.members[row + self.size]
        return False

    def is_troubled(self, node: int) -> bool:
        pe = self.pe[node]
        time = self.time[node]
        if self.table.is_overused(self.table.cell(OUT, pe, time + self.latency[node])):
            return True
        for index in range(self.first_link[node], self.first_link[node + 1]):
            link = self.link[index]
            if self.is_broken(link):
                return True
            if (
                link < self.values
                and self.routes.is_congested(link)
                and (self.sink[link] == node or self.random(100) < SOURCE_MOVES)
            ):
                return True
        for cycle in range(time, time + (self.busy[node] if self.staggered else 0)):
            if self.table.is_overused(self.table.cell(ISSUE, pe, cycle)):
                return True
        for cycle in range(self.ii if self.first_key[node] < self.first_key[node + 1] else 0):
            if self.table.is_overused(self.table.cell(REG, pe, cycle)):
                return True
        if self.reads[node] and self.table.is_overused(self.table.cell(READ, self.bank[pe], time)):
            return True
        if self.writes[node] and self.table.is_overused(self.table.cell(WRITE, self.bank[pe], time)):
            return True
        return self.group[node] >= 0 and self.is_split(self.group[node])

    def book(self, node: int, count: int) -> None:
        """Take (1) or give back (-1) all that a node needs, its output register apart."""
        pe = self.pe[node]
        time = self.time[node]
        for cycle in range(time, time + (self.busy[node] if self.staggered else 0)):
            self.table.add(self.table.cell(ISSUE, pe, cycle), count)
        if self.reads[node]:
            self.table.add(self.table.cell(READ, self.bank[pe], time), count * self.reads[node])
        if self.writes[node]:
            self.table.add(self.table.cell(WRITE, self.bank[pe], time), count * self.writes[node])
        if self.group[node] >= 0:
            self.members[self.group[node] * (self.size + 1) + self.bank[pe]] += count
            self.members[self.group[node] * (self.size + 1) + self.size] += count
        for index in range(self.first_key[node], self.first_key[node + 1]):
            at = self.key[index] * self.size + pe
            self.holders[at] += count
            if self.holders[at] == max(count, 0):
                for cycle in range(self.ii):
                    self.table.add(self.table.cell(REG, pe, cycle), count)

    def lift(self, node: int) -> None:
        for index in range(self.first_link[node], self.first_link[node + 1]):
            link = self.link[index]
            if link < self.values:
                self.routes.detach(self.source[link], link)
        self.routes.uproot(node)
        self.book(node, -1)
        self.pe[node] = -1

    def put(self, node: int, pe: int, time: int) -> None:
        """Book a spot, and route the node's edges in a random order."""
        self.pe[node] = pe
        self.time[node] = time
        self.book(node, 1)
        self.routes.plant(node, pe, time + self.latency[node])
        count = 0
        for index in range(self.first_link[node], self.first_link[node + 1]):
            link = self.link[index]
            if link < self.values and self.pe[self.source[link]] >= 0 and self.pe[self.sink[link]] >= 0:
                pick = self.random(count + 1)
                self.queue[count] = self.queue[pick]
                self.queue[pick] = link
                count += 1
        for index in range(count):
            link = self.queue[index]
            sink = self.sink[link]
            self.router.route(
                link,
                self.source[link],
                self.pe[sink],
                self.time[sink] + self.lag[link],
                self.direct[link] > 0,
            )

    def move(self, node: int) -> None:
        self.moves += 1
        if self.pe[node] >= 0:
            self.lift(node)
        # The cycles worth pricing: those within reach that leave no link more than one cycle short.
        now = self.time[node]
        early = now - REACH
        late = now + REACH
        for index in range(self.first_link[node], self.first_link[node + 1]):
            link = self.link[index]
            if self.pe[self.source[link]] >= 0:
                early = max(early, self.time[self.source[link]] + self.delay[link] - self.lag[link] - 1)
            elif self.pe[self.sink[link]] >= 0:
                late = min(late, self.time[self.sink[link]] + self.lag[link] - self.delay[link] + 1)
        final = self.closes - self.latency[node]
        first = max(self.opens, min(final, max(now - REACH, min(early, late, now))))
        final = max(first, min(final, now + REACH, max(early, late, now)))
        if self.last[node]:
            first = final = min(now - now % self.ii + self.ii, self.closes - self.closes % self.ii) - 1
        self.settle(node, first, final - first + 1)

    def settle(self, node: int, first: int, count: int) -> None:
        """Put a lifted node on the cheapest spot in `count` cycles from `first`."""
        self.price_spots(node, first, count)
        readers = 0
        for index in range(self.first_link[node], self.first_link[node + 1]):
            if self.link[index] < self.values and self.source[self.link[index]] == node:
                readers += 1
        for index in range(self.first_link[node], self.first_link[node + 1]):
            link = self.link[index]
            if self.pe[self.source[link]] < 0 and self.pe[self.sink[link]] < 0:
                continue
            if link >= self.values:
                self.price_order(link, node, first, count)
            elif self.sink[link] == node:
                self.price_operand(link, first, count)
            else:
                self.price_result(link, first, count, readers)
        best = 0
        lowest = 2 * FAR
        for spot in range(count * self.size):
            if self.total[spot] < lowest:
                price = self.total[spot] + (self.noise[self.random(1024)] * self.temperature >> 8)
                if price < lowest:
                    lowest = price
                    best = spot
        self.put(node, best % self.size, first + best // self.size)

    def rent(self, node: int, pe: int) -> int:
        """The part of a spot's price that is the same in every cycle."""
        price = 0
        for index in range(self.first_key[node], self.first_key[node + 1]):
            if not self.holders[self.key[index] * self.size + pe]:
                for cycle in range(self.ii):
                    price += self.table.price[self.table.cell(REG, pe, cycle)]
        group = self.group[node]
        if group >= 0:
            row = group * (self.size + 1)
            apart = self.members[row + self.size] - self.members[row + self.bank[pe]]
            price += apart * (SHORT_PRICE + self.group_history[group])
        return price

    def price_spots(self, node: int, first: int, count: int) -> None:
        for pe in range(self.size):
            self.total[pe] = self.rent(node, pe) if self.allowed[node * self.size + pe] else FAR
        for step in range(count - 1, -1, -1):
            time = first + step
            outs = self.table.cell(OUT, 0, time + self.latency[node])
            for pe in range(self.size):
                self.total[step * self.size + pe] = self.total[pe] + self.table.price[outs + pe]
            for cycle in range(time, time + (self.busy[node] if self.staggered else 0)):
                issues = self.table.cell(ISSUE, 0, cycle)
                for pe in range(self.size):
                    self.total[step * self.size + pe] += self.table.price[issues + pe]
            if self.reads[node] or self.writes[node]:
                reads = self.table.cell(READ, 0, time)
                writes = self.table.cell(WRITE, 0, time)
                for pe in range(self.size):
                    bank = max(0, self.bank[pe])
                    self.total[step * self.size + pe] += (
                        self.reads[node] * self.table.price[reads + bank]
                        + self.writes[node] * self.table.price[writes + bank]
                    )

    def fine(self, link: int, hops: int, slack: int) -> int:
        """The price of an edge that has `slack` cycles to cross `hops` links, and cannot be routed."""
        copies = max(0, hops - 1)
        return copies * SLOT_PRICE + max(1, copies - slack) * (SHORT_PRICE + 2 * self.link_history[link])

    def price_operand(self, link: int, first: int, count: int) -> None:
        source = self.source[link]
        offset = first + self.lag[link] - self.routes.ready[source]
        layers = min(offset + count, self.router.layers)
        self.router.spread(source, layers, -1)
        for step in range(count):
            layer = offset + step
            for pe in range(self.size):
                price = self.router.read[layer * self.size + pe] if 0 <= layer < layers else FAR
                if self.direct[link] and price < FAR:
                    price = self.router.choose(pe, layer, 0, True)
                if price >= FAR:
                    price = self.fine(link, self.router.hops[self.pe[source] * self.size + pe], layer)
                self.total[step * self.size + pe] += price

    def price_result(self, link: int, first: int, count: int, readers: int) -> None:
        """Routes to several readers share copies, so each is charged only a part of its price."""
        sink = self.sink[link]
        due = self.time[sink] + self.lag[link]
        offset = due - first - self.delay[link]
        layers = min(offset + 1, self.router.layers)
        self.router.gather(self.pe[sink], due, layers, self.direct[link] > 0)
        share = 256 * 16 // (15 + readers)
        for step in range(count):
            layer = offset - step
            for pe in range(self.size):
                price = self.router.write[layer * self.size + pe] if 0 <= layer < layers else FAR
                if price >= FAR:
                    price = self.fine(link, self.router.hops[pe * self.size + self.pe[sink]], layer)
                else:
                    price = price * share >> 8
                self.total[step * self.size + pe] += price

    def price_order(self, link: int, node: int, first: int, count: int) -> None:
        for step in range(count):
            before = first + step if self.source[link] == node else self.time[self.source[link]]
            after = first + step if self.sink[link] == node else self.time[self.sink[link]]
            slack = after + self.lag[link] - before - self.delay[link]
            for pe in range(self.size if slack < 0 else 0):
                self.total[step * self.size + pe] += self.fine(link, 0, slack)
