package changehub

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"changehub/hubpb"
)

var m3Priorities = map[string]uint32{"p1": 1, "p2": 5, "p3": 9}

// ParseSelector reads PUBLISHER:NAME[:OPERATIONS], such as "shop:order*:CU", or "*" for all, or M3's long form
// "M3:OOHEAD:CUD:false:P2". Operations are letters, words with commas between them, or "*".
func ParseSelector(selector string) (*hubpb.Subscription, error) {
	subscription, err := parseSelector(selector)
	if err != nil {
		return nil, invalidf("%q is not a selector: %v", selector, err)
	}
	return subscription, nil
}

func parseSelectors(selectors []string, condition string) ([]*hubpb.Subscription, error) {
	var subscriptions []*hubpb.Subscription
	for _, selector := range selectors {
		subscription, err := ParseSelector(selector)
		if err != nil {
			return nil, err
		}
		subscription.Condition = condition
		subscriptions = append(subscriptions, subscription)
	}
	return subscriptions, nil
}

func parseSelector(selector string) (*hubpb.Subscription, error) {
	parts := strings.Split(selector, ":")
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	switch {
	case len(parts) == 1 && parts[0] == "*":
		return &hubpb.Subscription{Publisher: "*", Name: "*"}, nil
	case len(parts) == 1:
		return nil, errors.New("write PUBLISHER:NAME[:OPERATIONS], such as shop:orders:CU or shop:*, or * for all")
	// An empty part is more often an unset variable than a wish for everything.
	case parts[0] == "":
		return nil, errors.New("its publisher is empty; write * for any")
	case parts[1] == "":
		return nil, errors.New("its name is empty; write * for any")
	case len(parts) > 5, len(parts) > 3 && foldASCII(parts[3]) != "true" && foldASCII(parts[3]) != "false":
		return nil, errors.New("it has too many parts; the longest form is PUBLISHER:NAME:OPERATIONS:false:P2")
	}
	subscription := &hubpb.Subscription{Publisher: parts[0], Name: parts[1]}
	if len(parts) == 5 {
		if subscription.Priority = m3Priorities[foldASCII(parts[4])]; subscription.Priority == 0 {
			return nil, fmt.Errorf("its priority %q is not P1, P2 or P3", parts[4])
		}
	}
	if len(parts) == 2 || parts[2] == "*" {
		return subscription, nil
	}
	for part := range strings.SplitSeq(parts[2], ",") {
		operations := operationsNamed(foldASCII(strings.TrimSpace(part)))
		if operations == nil {
			return nil, fmt.Errorf("%q names no operations; use *, some of the letters %s, or some of %s",
				part, strings.ToUpper(operationLetters), strings.Join(operationWords, ","))
		}
		for _, operation := range operations {
			if !slices.Contains(subscription.Operations, operation) {
				subscription.Operations = append(subscription.Operations, operation)
			}
		}
	}
	return subscription, nil
}

// operationsNamed reads one word or a run of letters, in lower case.
func operationsNamed(text string) (operations []hubpb.Operation) {
	if text == "insert" {
		text = "create"
	}
	if at := slices.Index(operationWords, text); at >= 0 {
		return []hubpb.Operation{hubpb.Operation(at + 1)}
	}
	for _, letter := range text {
		at := strings.IndexRune(operationLetters, letter)
		if at < 0 {
			return nil
		}
		operations = append(operations, hubpb.Operation(at+1))
	}
	return operations
}

// foldASCII lowers only ASCII letters, as the hub does.
func foldASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}
