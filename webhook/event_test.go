package webhook_test

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	. "github.com/ucpsig/ucpsig/internal/fixture"
	"github.com/ucpsig/ucpsig/webhook"
)

func TestNewEventAdoptsAUsableEventID(t *testing.T) {
	event := webhook.NewEvent([]byte(`{"event_id":"evt_1","order":{"id":"7"}}`))
	Equal(t, "event and order", event.ID+" "+event.OrderID, "evt_1 7")
	for _, body := range []string{order, `{"event_id":"a\nb"}`, `{"event_id":7}`, `{"EVENT_ID":"a"}`, "not JSON"} {
		NoError(t, uuid.Validate(webhook.NewEvent([]byte(body)).ID))
	}
}

// Users' job queues hold events in this form, so later releases must load it.
const storedEvent = `{"format":1,"id":"e1","time":"2026-12-25T12:00:00Z","order_id":"7","body":"eyAiaWQiOiAiNyIgfQo=","queued":"2026-12-25T12:00:01.5Z","tenant":"a"}`

func TestStoredEventFormat1(t *testing.T) {
	noon := time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)
	want := webhook.Event{ID: "e1", Time: noon, OrderID: "7", Body: []byte("{ \"id\": \"7\" }\n"), Queued: noon.Add(1500 * time.Millisecond), Tenant: "a"}
	var got webhook.Event
	if NoError(t, json.Unmarshal([]byte(storedEvent), &got)); !reflect.DeepEqual(got, want) {
		t.Errorf("loaded %+v; want %+v", got, want)
	}
	Equal(t, "stored", string(Must(json.Marshal(want))), storedEvent)
	ErrorContains(t, json.Unmarshal([]byte(`{"format":2}`), &got), "format 2")
	ErrorContains(t, json.Unmarshal([]byte(order), &got), "format 0")
}

func TestEventSurvivesStorage(t *testing.T) {
	SeedProperties(t)
	rapid.Check(t, func(t *rapid.T) {
		want := webhook.NewEvent(rapid.SliceOfN(rapid.Byte(), 1, 200).Draw(t, "body"))
		want.Tenant = rapid.String().Draw(t, "tenant")
		var got webhook.Event
		if err := json.Unmarshal(Must(json.Marshal(want)), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("loaded %+v, %v; want %+v", got, err, want)
		}
	})
}

func TestNullLeavesAnEventAlone(t *testing.T) {
	e := webhook.Event{ID: "kept"}
	NoError(t, e.UnmarshalJSON([]byte("null")))
	Equal(t, "ID", e.ID, "kept")
}
