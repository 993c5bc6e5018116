package topo

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/gpu"
)

// ChooseGPUs chooses count of the cards with the given bus ids, as indexes of that list, so that each run of
// groupSize is well connected. Where the machine cannot be surveyed, it takes them in order.
func ChooseGPUs(busIDs []string, count, groupSize int) (cards []int, warnings []string) {
	if count > 1 {
		if report, err := Survey(); err == nil {
			if visible, err := report.Visible(strings.Join(busIDs, ",")); err == nil {
				return place(&report.Machine, visible, count, groupSize)
			}
		}
	}
	for card := range count {
		cards = append(cards, card)
	}
	return cards, nil
}

// Order arranges the given cards as ChooseGPUs would.
func (r *Report) Order(cards []int, groupSize int) []int {
	order, _ := place(&r.Machine, cards, len(cards), groupSize)
	for i, index := range order {
		order[i] = cards[index]
	}
	return order
}

func place(m *gpu.Machine, visible []int, count, groupSize int) (cards []int, warnings []string) {
	free := slices.Clone(visible)
	for len(cards) < count {
		group := bestGroup(m, free, min(groupSize, count-len(cards)))
		free = slices.DeleteFunc(free, func(card int) bool { return slices.Contains(group, card) })
		if meshed, _ := m.FullMesh(group...); !meshed { // a card that does not answer is named below
			warnings = append(warnings, fmt.Sprintf("the tensor-parallel GPUs %v are not all linked to each other, so their sums cross PCIe", group))
		}
		for _, card := range group {
			cards = append(cards, slices.Index(visible, card))
			for _, fault := range faults(m, &m.Devices[card], nil) {
				warnings = append(warnings, label(&m.Devices[card])+": "+fault)
			}
		}
	}
	return cards, warnings
}

// bestGroup grows a group from each free card, always by the card that is closest to it, and keeps the
// closest group. Earlier cards win ties.
func bestGroup(m *gpu.Machine, free []int, size int) (best []int) {
	bestTotal := -1
	for _, seed := range free {
		group, total := []int{seed}, 0
		for len(group) < size {
			others := slices.DeleteFunc(slices.Clone(free), func(card int) bool { return slices.Contains(group, card) })
			next := slices.MaxFunc(others, func(a, b int) int { return cmp.Compare(closeness(m, group, a), closeness(m, group, b)) })
			group, total = append(group, next), total+closeness(m, group, next)
		}
		if total > bestTotal {
			best, bestTotal = group, total
		}
	}
	return best
}

// closeness ranks being linked above the number of links, and that above nearness in the PCIe tree.
func closeness(m *gpu.Machine, group []int, card int) (score int) {
	const linked, perLink, sameBoard = 1 << 24, 1 << 12, 1 << 7
	for _, member := range group {
		if links, _ := m.LinksBetween(member, card); links > 0 { // what is unknown counts as far
			score += linked + links*perLink
		}
		if level, err := m.CommonAncestor(member, card); err == nil {
			score += sameBoard - int(level)
		}
	}
	return score
}
