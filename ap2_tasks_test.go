package ucpsig_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ucpsig/ucpsig"
	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/signature/ap2"
)

// An ap2Delivery is one way in which the result of an MCP task reaches a client. In the
// messages, ID stands for the task's id and RESULT for the tool's result.
type ap2Delivery struct {
	name, started, method, message string
	streamed                       bool
}

const (
	ap2OlderTask    = `{"task":{"taskId":"ID","status":"working"}}`
	ap2NewerTask    = `{"resultType":"task","taskId":"ID","status":"working"}`
	ap2FinishedTask = `{"taskId":"ID","status":"completed","result":RESULT}`
	ap2Notification = `{"jsonrpc":"2.0","method":"notifications/tasks","params":` + ap2FinishedTask + `}`

	// Only the task that a bare checkout comes from tells it from a cart.
	ap2Bare = `{` + ap2Required + `}`
)

var (
	ap2ByResult = ap2Delivery{
		name: "2025-11-25 tasks/result", started: ap2OlderTask, method: "tasks/result", message: ap2Response("RESULT"),
	}
	ap2ByGet = ap2Delivery{
		name: "2026-07-28 tasks/get", started: ap2NewerTask, method: "tasks/get", message: ap2Response(ap2FinishedTask),
	}
	ap2ByNotification = ap2Delivery{
		name: "2026-07-28 notification", started: ap2NewerTask, method: "subscriptions/listen", message: ap2Notification,
		streamed: true,
	}
)

func ap2EachDelivery(t *testing.T, test func(*testing.T, ap2Delivery, *ap2Shop)) {
	streamed := ap2ByResult
	streamed.name += ", streamed"
	streamed.streamed = true
	byPlainGet := ap2ByNotification
	byPlainGet.name += " on a GET stream"
	byPlainGet.method = ""
	for _, d := range []ap2Delivery{ap2ByResult, streamed, ap2ByGet, ap2ByNotification, byPlainGet} {
		t.Run(d.name, func(t *testing.T) { test(t, d, ap2NewShop(t, ap2AllowAnonymous)) })
	}
}

func ap2AllowAnonymous(cfg *ucpsig.MerchantConfig) { cfg.AllowAnonymous = true }

func ap2Fill(message, task, output string) string {
	return strings.NewReplacer("ID", task, "RESULT", ap2ToolResult(output)).Replace(message)
}

// start has the shop answer a call with a new task, and returns the task's id.
func (d ap2Delivery) start(s *ap2Shop, c ap2Call) string {
	task := rand.Text()
	s.handle = func(w http.ResponseWriter, _ *http.Request) {
		ap2Reply(w, d.streamed, ap2Response(ap2Fill(d.started, task, "")))
	}
	c.key = task
	_, answered, _ := strings.Cut(Must(s.through(d.request(c))), `"taskId":"`)
	answered, _, _ = strings.Cut(answered, `"`)
	return answered
}

func (d ap2Delivery) request(c ap2Call) call {
	request := ap2MCP.write(c)
	if d.started == ap2OlderTask {
		request.body = strings.Replace(request.body, `"name"`, `"task":{"ttl":60000},"name"`, 1)
	}
	return request
}

func (d ap2Delivery) poll(task string) call {
	if d.method == "" {
		return call{method: "GET", path: "/mcp"}
	}
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{"taskId":%q}}`, d.method, task)
	return call{method: "POST", path: "/mcp", body: body}
}

// finish has the shop's handler deliver the task's output.
func (d ap2Delivery) finish(s *ap2Shop, task, output string) {
	s.handle = func(w http.ResponseWriter, _ *http.Request) {
		d.send(w, ap2Fill(d.message, task, output))
	}
}

func (d ap2Delivery) send(w http.ResponseWriter, message string) {
	if strings.Contains(message, `"id":1,`) {
		ap2Reply(w, d.streamed, message)
		return
	}
	ap2Reply(w, true, message, ap2Response("{}")) // a stream ends with its request's response
}

// forged polls through the platform, and answers in the shop's place.
func (d ap2Delivery) forged(s *ap2Shop, task, message string) (string, error) {
	s.proxy(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { d.send(w, message) })
	defer s.front.Store(nil)
	return s.through(d.poll(task))
}

// pollAnonymously names no profile, and goes to another replica than the call did.
func (d ap2Delivery) pollAnonymously(s *ap2Shop, task string) string {
	replica := Must(ucpsig.NewMerchant(s.cfg)).MCP(s.api())
	s.proxy(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { replica.ServeHTTP(w, r) })
	defer s.front.Store(nil)
	poll := d.poll(task)
	poll.unsigned = true
	poll.header = []string{"UCP-Agent", ""}
	return Text(s.agent.send(s.shop, poll).Body)
}

func ap2CheckSigned(t *testing.T, s *ap2Shop, reply string) {
	t.Helper()
	_, checkout, _ := strings.Cut(reply, `"structuredContent":`)
	checkout, text, _ := strings.Cut(checkout, `,"content":`)
	NoError(t, ap2.VerifyCheckout([]byte(checkout), s.business.Document))
	Contains(t, text, fmt.Sprintf("%q", checkout))
}

func TestACheckoutFromATaskIsSigned(t *testing.T) {
	ap2EachDelivery(t, func(t *testing.T, d ap2Delivery, s *ap2Shop) {
		task := d.start(s, ap2Call{verb: "create"})
		d.finish(s, task, ap2Bare)
		ap2CheckSigned(t, s, d.pollAnonymously(s, task))
		ap2CheckSigned(t, s, Must(s.through(d.poll(task))))
		Equal(t, "without AP2", s.completeAs(newAgent(t, nil), ap2MCP, ap2Call{}), "mandate_required")

		d.finish(s, "unknown", ap2Checkout)
		ap2CheckSigned(t, s, Must(s.through(d.poll("unknown"))))
	})
}

func TestOtherTasksAreLeftAloneByAP2(t *testing.T) {
	ap2EachDelivery(t, func(t *testing.T, d ap2Delivery, s *ap2Shop) {
		for _, test := range []struct{ verb, resource, output string }{
			{verb: "create", resource: "cart", output: ap2Bare},
			{verb: "search", resource: "catalog", output: `{"id":"page_1","status":"completed","products":[]}`},
		} {
			task := d.start(s, ap2Call{verb: test.verb, resource: test.resource})
			d.finish(s, task, test.output)
			want := ap2Fill(d.message, task, test.output)
			Contains(t, Must(s.through(d.poll(task))), want)
			Contains(t, d.pollAnonymously(s, task), want)
		}
	})
}

func TestTheTaskOfAPlatformWithoutAP2IsNotSigned(t *testing.T) {
	s := ap2NewShop(t, ap2AllowAnonymous)
	s.business = newAgent(t, nil).discover(s.shop)
	task := ap2ByGet.start(s, ap2Call{verb: "create"})
	ap2ByGet.finish(s, task, ap2Checkout)
	Equal(t, "the result", Must(s.through(ap2ByGet.poll(task))), ap2Fill(ap2ByGet.message, task, ap2Checkout))
}

func TestATasksOwnStatusIsNoCheckouts(t *testing.T) {
	s := ap2NewShop(t, nil)
	task := ap2ByResult.start(s, ap2Call{verb: "create"})
	for _, message := range []string{
		ap2Response(`{"taskId":"ID","status":"completed"}`),
		ap2Response(`{"taskId":"ID","status":"failed","error":{"code":-32603,"message":"no"}}`),
		`{"jsonrpc":"2.0","method":"notifications/tasks/status","params":{"taskId":"ID","status":"completed"}}`,
	} {
		d := ap2Delivery{method: "tasks/get", message: message, streamed: true}
		d.finish(s, task, "")
		Contains(t, Must(s.through(d.poll(task))), ap2Fill(message, task, ""))
	}
	atOnce := ap2Delivery{message: ap2Response(ap2FinishedTask)}
	atOnce.finish(s, "quick", ap2Bare)
	ap2CheckSigned(t, s, Must(s.through(ap2MCP.write(ap2Call{verb: "create"}))))
}

func TestACartsNotificationInACheckoutsStreamStaysACarts(t *testing.T) {
	s := ap2NewShop(t, nil)
	notification := ap2Fill(ap2Notification, "cart", ap2Bare)
	s.handle = func(w http.ResponseWriter, _ *http.Request) {
		ap2Reply(w, true, notification, ap2Response(ap2ToolResult(ap2Checkout)))
	}
	Contains(t, Must(s.through(ap2MCP.write(ap2Call{verb: "get"}))), notification)
	ap2ByGet.finish(s, "cart", ap2Bare)
	Equal(t, "its poll", Must(s.through(ap2ByGet.poll("cart"))), ap2Fill(ap2ByGet.message, "cart", ap2Bare))
}

func TestThePlatformRefusesATasksCheckoutThatWasAltered(t *testing.T) {
	ap2EachDelivery(t, func(t *testing.T, d ap2Delivery, s *ap2Shop) {
		altered := strings.Replace(string(s.show(ap2MCP, "checkout")), "500", "5", 1)
		task := d.start(s, ap2Call{verb: "create"})
		for _, test := range []struct{ task, output, want string }{
			{task: task, output: altered, want: "merchant_authorization_invalid"},
			{task: task, output: ap2Checkout, want: "merchant_authorization_missing"},
			{task: task, output: `{"id":"c1","continue_url":"x"}`, want: "merchant_authorization_missing"},
			{task: "forgotten", output: altered, want: "merchant_authorization_invalid"},
			{task: "forgotten", output: ap2Checkout, want: "merchant_authorization_missing"},
			{task: "forgotten", output: ap2Checkout + strings.Repeat(" ", 2<<20), want: "body_too_large"},
		} {
			seen, err := d.forged(s, test.task, ap2Fill(d.message, test.task, test.output))
			ErrorContains(t, err, test.want)
			Equal(t, "what the caller saw", seen, "")
		}
	})
}

func TestNoDisguiseOfATaskGetsACheckoutPastThePlatform(t *testing.T) {
	s := ap2NewShop(t, nil)
	task := ap2ByGet.start(s, ap2Call{verb: "create"})
	for _, test := range []struct {
		delivery ap2Delivery
		message  string
	}{
		{delivery: ap2ByResult, message: ap2Response(`RESULT,"params":{"taskId":"cart"}`)},
		{delivery: ap2ByGet, message: ap2Response(`{"result":RESULT}`)},
		{delivery: ap2ByGet, message: ap2Response(`{"taskId":"cart","result":RESULT}`)},
		{delivery: ap2ByNotification, message: `{"params":{"taskId":"cart","taskId":"ID","result":RESULT}}`},
		{delivery: ap2ByNotification, message: `{"params":{"TaskId":"ID","result":RESULT}}`},
		{delivery: ap2ByNotification, message: `{"params":{},"params":{"taskId":"ID","result":RESULT}}`},
	} {
		_, err := test.delivery.forged(s, task, ap2Fill(test.message, task, ap2Bare))
		ErrorContains(t, err, "merchant_authorization_")
	}
}

func TestThePlatformRemembersTheTaskThatItsCallerWillPoll(t *testing.T) {
	s := ap2NewShop(t, nil)
	start := func(message string) error {
		s.proxy(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { ap2Reply(w, false, message) })
		_, err := s.through(ap2MCP.write(ap2Call{verb: "create"}))
		return err
	}
	ErrorContains(t, start(ap2Response(`{"taskId":"a","task":{"taskId":"b"}}`)), "two tasks")
	ErrorContains(t, start(ap2Response(`{"taskId":"a","taskId":"b"}`)), "merchant_authorization_invalid")
	NoError(t, start("\ufeff"+ap2Response(`{"taskId":"a"}`)))
	_, err := ap2ByGet.forged(s, "a", ap2Fill(ap2ByGet.message, "a", ap2Bare))
	ErrorContains(t, err, "merchant_authorization_missing")
}

func TestATasksCheckoutIsNeverSentUnsigned(t *testing.T) {
	s := ap2NewShop(t, ap2AllowAnonymous)
	task := ap2ByGet.start(s, ap2Call{verb: "create"})
	s.handle = func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = fmt.Fprint(w, ap2Fill(ap2ByGet.message, task, ap2Bare))
	}
	ap2CheckSigned(t, s, ap2ByGet.pollAnonymously(s, task))
	ap2ByGet.finish(s, task, strings.Replace(ap2Bare, "500", "9007199254740993", 1))
	Contains(t, ap2ByGet.pollAnonymously(s, task), "cannot be signed")
}

func TestACompletionAsATaskRunsOnce(t *testing.T) {
	ap2EachDelivery(t, func(t *testing.T, d ap2Delivery, s *ap2Shop) {
		purchase := d.request(ap2Call{mandate: s.mandate(ap2MCP)})
		s.runs.Store(0)
		Equal(t, "without a mandate", s.completeAs(s.agent, ap2MCP, ap2Call{}), "mandate_required")
		const task = "t1"
		s.handle = func(w http.ResponseWriter, _ *http.Request) {
			ap2Reply(w, d.streamed, ap2Response(ap2Fill(d.started, task, "")))
		}
		for range 2 {
			Contains(t, s.agent.ask(s.shop, purchase), `"taskId":"t1"`)
		}
		s.checkout = strings.Replace(ap2Checkout, "ready_for_complete", "completed", 1)
		Contains(t, s.agent.ask(s.shop, purchase), `"taskId":"t1"`)
		Equal(t, "runs", s.runs.Load(), 1)

		d.finish(s, task, s.checkout)
		ap2CheckSigned(t, s, Must(s.through(d.poll(task))))
	})
}
