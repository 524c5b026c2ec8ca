package wire

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ucpsig/ucpsig/internal/jsonobj"
)

// A TaskNews is what one message says about an MCP task.
type TaskNews struct {
	ID        string // empty if the message is about none
	HasResult bool

	// IsNew says that the message answers a call on a checkout with this task.
	IsNew bool

	// IsNotification says that the message is no answer to the call whose reply it is in.
	IsNotification bool
}

var errTwoTasks = errors.New("the response could be about either of two tasks")

// TaskIn returns the task that a message in the reply to c is about. It fails if a client
// might take the message to be about another.
func (c *Call) TaskIn(m Message) (TaskNews, error) {
	if c.Binding != MCP {
		return TaskNews{}, nil
	}
	read := taskReader{top: m.tree}
	task := TaskNews{ID: read.id("params")}
	switch {
	case task.ID != "":
		if read.has("result") {
			return TaskNews{}, errTwoTasks
		}
		task.IsNotification = true
		task.HasResult = read.has("params", "result")
	case c.PollsTask():
		task.ID = c.fields.Text("params.taskId")
		task.HasResult = c.Method == "tasks/result" || read.has("result", "result")
	case c.OnCheckout() && !c.Listens(): // a resumed stream may bring the answer to any call
		older := read.id("result", "task")
		newer := read.id("result")
		if older != "" && newer != "" && older != newer {
			return TaskNews{}, errTwoTasks
		}
		task.ID = cmp.Or(older, newer)
		task.IsNew = task.ID != ""
	}
	return task, read.err
}

// A taskReader keeps the first member that a client might read otherwise than we do.
type taskReader struct {
	top jsonobj.Tree
	err error
}

func (r *taskReader) at(path ...string) jsonobj.Tree {
	t := r.top
	for _, name := range path {
		var err error
		t, err = t.Only(name)
		r.err = cmp.Or(r.err, err)
	}
	return t
}

func (r *taskReader) has(path ...string) bool { return r.at(path...).Value != nil }

// id returns the taskId of the object at a path.
func (r *taskReader) id(path ...string) string {
	value, err := r.at(path...).Object.Only("taskId")
	id, _ := jsonobj.String(value)
	if value != nil && (id == "" || len(value) > maxText) {
		id = ""
		err = fmt.Errorf(`"taskId" is empty, is not a string, or is longer than %d bytes`, maxText)
	}
	r.err = cmp.Or(r.err, err)
	return id
}
