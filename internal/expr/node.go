package expr

import (
	"errors"
	"fmt"
	"strings"

	"github.com/deltamount/deltamount/internal/delta"
)

// node is a typed part of an expression: a constant, a column, or an operation on other nodes.
type node struct {
	place
	typ      delta.Type
	constant *vector
	column   *column

	args  []*node
	apply kernel
	// guard tells from the earlier operands whether a row needs the next one. Nil means always.
	guard func(earlier []*vector, row int) bool
	// bound tells what the result can be from what the operands can be. Nil means anything.
	bound func(args []extent) extent

	depth, operations int
}

func literal[T scalar](at place, t delta.Type, value T) *node {
	return &node{place: at, typ: t, constant: single(value)}
}

func null(at place, t delta.Type) *node { return &node{place: at, typ: t, constant: allNull} }

// operation makes a node, or a constant if all its operands are and the result is short.
func operation(at place, t delta.Type, apply kernel, args ...*node) *node {
	n := &node{place: at, typ: t, args: args, apply: apply, operations: 1}
	var constants []*vector
	for _, arg := range args {
		n.depth = max(n.depth, arg.depth+1)
		n.operations += max(1, arg.operations)
		if arg.constant != nil {
			constants = append(constants, arg.constant)
		}
	}
	if len(constants) == len(args) {
		if value, err := n.applyOnce(constants); err == nil {
			return &node{place: at, typ: t, constant: value}
		} else if !errors.Is(err, errTooLong) {
			panic(err)
		}
	}
	if n.depth > maxDepth {
		at.fail("the expression is nested more than %d deep", maxDepth)
	}
	if n.operations > maxOperations {
		at.fail("the expression has more than %d operations", maxOperations)
	}
	return n
}

func (n *node) guarded(guard func(earlier []*vector, row int) bool) *node {
	n.guard = guard
	return n
}

func (n *node) bounded(bound func(args []extent) extent) *node {
	n.bound = bound
	return n
}

func (n *node) as(t delta.Type) *node { return cast(n.place, n, t) }

func everyRow(int) bool { return true }

func (n *node) eval(part chunk, needed func(row int) bool) (*vector, error) {
	if n.constant != nil {
		return n.constant, nil
	}
	if n.column != nil {
		return n.column.load(part)
	}
	if !isText(n.typ) { // then nothing holds the operands' strings afterwards
		part.room = new(*part.room)
	}
	args := make([]*vector, len(n.args))
	for i, arg := range n.args {
		argNeeded := needed
		if n.guard != nil && i > 0 {
			argNeeded = func(row int) bool { return n.guard(args[:i], row) && needed(row) }
		}
		var err error
		if args[i], err = arg.eval(part, argNeeded); err != nil {
			return nil, err
		}
	}
	return n.run(&step{count: part.count, args: args, needed: needed, room: part.room})
}

// applyOnce computes the operation on single values.
func (n *node) applyOnce(args []*vector) (*vector, error) {
	result, err := n.run(&step{count: 1, args: args, needed: everyRow, room: new(maxFolded)})
	if err != nil {
		return nil, err
	}
	if result.null(0) {
		return allNull, nil
	}
	shared := *result
	shared.mask = 0
	return &shared, nil
}

func (n *node) run(s *step) (*vector, error) {
	result := n.apply(s)
	if s.err == nil {
		return result, nil
	}
	operands := make([]string, min(len(s.args), 3))
	for i := range operands {
		operands[i] = show(n.args[i].typ, s.args[i], s.errRow)
	}
	return nil, &Error{n.place, fmt.Errorf("cannot get a value of type %s from %s: %w",
		n.typ, strings.Join(operands, " and "), s.err)}
}

// show spells one value for an error message.
func show(t delta.Type, v *vector, row int) string {
	switch row &= v.mask; {
	case v.null(row):
		return "NULL"
	case isText(t):
		return excerpt(v.texts[row])
	default:
		return formatter(t)(v, row)
	}
}
