package model

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
)

// A logit is kept as its distance below the row's largest, in 16-bit fixed point. The rounded row is normalized again, so
// rounding biases a KL divergence only in second order: by at most logitStep²/24, or 1e-8. Tokens that are out of range
// have less than e⁻³² of the best one's probability, and count as impossible.
const (
	logitStep  = 1.0 / 2048
	outOfRange = math.MaxUint16
)

const (
	// largeStore is the size from which the user is told of the file.
	largeStore  = 1e9
	storeAdvice = "score fewer chunks, or set TMPDIR to a folder with room"
)

// logitStore keeps the base's logits in a temporary file, a row for each scored position.
type logitStore struct {
	file    *os.File
	width   int
	need    string                   // the size and place, for messages
	weights *[outOfRange + 1]float64 // exp(−code × logitStep)
	buffer  []uint16
}

// newLogitStore refuses a disk that is too small at once, since filling it could take hours.
func newLogitStore(rows, width int, log *slog.Logger) (*logitStore, error) {
	dir, size := scratchFolder(), 2*int64(rows)*int64(width)
	s := &logitStore{width: width, weights: new([outOfRange + 1]float64)}
	s.need = fmt.Sprintf("the comparison needs a temporary file of %s in %s", formatBytes(size), dir)
	if free, ok := freeSpace(dir); ok && free < size {
		return nil, s.failure(fmt.Errorf("only %s is free", formatBytes(free)))
	}
	var err error
	if s.file, err = os.OpenFile(filepath.Join(dir, "vkquant-eval-"+rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL|deleteOnClose, 0o600); err != nil {
		return nil, s.failure(err)
	}
	// A file with no name goes with the process, however that ends. Windows refuses this, and has deleteOnClose.
	_ = os.Remove(s.file.Name())
	if size >= largeStore {
		log.Info(s.need + "; fewer chunks need less")
	}
	for code := range outOfRange {
		s.weights[code] = math.Exp(-float64(code) * logitStep)
	}
	return s, nil
}

// scratchFolder prefers the cache to /tmp, which is often held in memory.
func scratchFolder() string {
	if dir := os.Getenv("TMPDIR"); dir != "" {
		return dir
	}
	if cache, err := os.UserCacheDir(); err == nil {
		if dir := filepath.Join(cache, "vkquant"); os.MkdirAll(dir, 0o750) == nil {
			return dir
		}
	}
	return os.TempDir()
}

func (s *logitStore) failure(err error) error {
	return fmt.Errorf("%s: %w; %s", s.need, err, storeAdvice)
}

// Close removes the file.
func (s *logitStore) Close() error { return s.file.Close() }

// span sizes the buffer for some rows, and returns it by row, with its offset in the file.
func (s *logitStore) span(first, count int) (rows [][]uint16, offset int64) {
	s.buffer = slices.Grow(s.buffer[:0], count*s.width)[:count*s.width]
	return slices.Collect(slices.Chunk(s.buffer, s.width)), 2 * int64(first) * int64(s.width)
}

func (s *logitStore) write(first int, rows [][]float32) error {
	codes, offset := s.span(first, len(rows))
	eachRow(rows, func(i int, row []float32) {
		top := float64(row[argMax(row)])
		for id, x := range row {
			codes[i][id] = outOfRange
			if code := (top-float64(x))/logitStep + 0.5; code < outOfRange {
				codes[i][id] = uint16(code)
			}
		}
	})
	if _, err := s.file.WriteAt(codec.Bytes(s.buffer), offset); err != nil {
		return s.failure(err)
	}
	return nil
}

// read returns rows that are valid until the next call.
func (s *logitStore) read(first, count int) ([][]uint16, error) {
	codes, offset := s.span(first, count)
	if _, err := s.file.ReadAt(codec.Bytes(s.buffer), offset); err != nil {
		return nil, fmt.Errorf("reading back the base model's logits: %w", err)
	}
	return codes, nil
}

// divergence returns KL(p ‖ q) = Σ p (log p − log q), where p = w / Σ w for the weights w of a stored row.
func (s *logitStore) divergence(p []uint16, q distribution) float64 {
	var sum, total float64
	for id, code := range p {
		if code != outOfRange {
			sum += s.weights[code] * (q.loss(id) - float64(code)*logitStep)
			total += s.weights[code]
		}
	}
	return max(sum/total-math.Log(total), 0)
}
