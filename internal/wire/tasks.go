package wire

import (
	"cmp"
	"errors"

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

var (
	taskMembers = jsonobj.Select("result.task.taskId", "result.taskId", "result.result", "params.taskId", "params.result")
	errTwoTasks = errors.New("the response could be about either of two tasks")
)

// TaskIn returns the task that a message in the reply to c is about. It fails if a client
// might take the message to be about another.
func (c *Call) TaskIn(message []byte) (TaskNews, error) {
	if c.Binding != MCP {
		return TaskNews{}, nil
	}
	fields, _ := taskMembers.Read(trimText(message)) // any other text names no task
	read := reader{fields: fields}
	task := TaskNews{ID: read.text("params.taskId")}
	switch {
	case task.ID != "":
		if read.value("result") != nil {
			return TaskNews{}, errTwoTasks
		}
		task.IsNotification = true
		task.HasResult = read.value("params.result") != nil
	case c.PollsTask():
		task.ID = c.fields.Text("params.taskId")
		task.HasResult = c.Method == "tasks/result" || read.value("result.result") != nil
	case c.OnCheckout() && !c.Listens(): // a resumed stream may bring the answer to any call
		older := read.text("result.task.taskId")
		newer := read.text("result.taskId")
		if older != "" && newer != "" && older != newer {
			return TaskNews{}, errTwoTasks
		}
		task.ID = cmp.Or(older, newer)
		task.IsNew = task.ID != ""
	}
	return task, read.err
}
