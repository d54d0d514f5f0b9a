package model

// Activity is what a model is doing at one moment.
type Activity struct {
	// Running counts the calls of Generate that have pages of the KV cache, and Waiting those that have none yet.
	Running, Waiting int
	// Pages is the size of the KV cache, in pages of 16 tokens. Calls in progress have HeldPages of them, and CachedPages
	// keep what ended calls computed, until a call needs the room.
	Pages, HeldPages, CachedPages int
	// Steps counts the forward passes for Generate since the model was loaded. Preemptions counts the times that a full
	// cache made a call give up its pages, to compute them again later.
	Steps, Preemptions int64
	// DeviceBytes is the memory that the weights and the KV cache have on the device.
	DeviceBytes int64
}

// Activity returns the model's load as of its last step, without waiting for one in progress.
func (m *Model) Activity() Activity {
	bytes, s := m.session.Bytes(), m.engine.Stats()
	return Activity{
		Running: s.Running, Waiting: s.Waiting, Pages: s.Pool, HeldPages: s.Held, CachedPages: s.Cached,
		Steps: s.Steps, Preemptions: s.Preemptions, DeviceBytes: bytes,
	}
}

// KeepCache lets the KV cache grow to that many tokens, memory permitting, before it forgets what ended calls computed.
// The default is one context, which suits one conversation.
func (m *Model) KeepCache(tokens int) { m.engine.Keep(tokens) }

// sharedChunk returns the tokens of a step that serves both prompts and replies: enough for efficient products,
// and few enough to take only several times as long as the replies alone.
func sharedChunk(realGPU bool) int {
	if realGPU {
		return 256
	}
	return 64
}
