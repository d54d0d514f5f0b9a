package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// download fills a blob, carrying on from whatever an earlier run left. The caller holds the blob's lock.
func (r *remote) download(ctx context.Context, name string, info fileInfo) error {
	blob := r.cache.blob(info.etag)
	if err := os.MkdirAll(filepath.Dir(blob), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(blob+".incomplete", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	t := transfer{remote: r, name: name, info: info, file: file}
	if t.done, err = file.Seek(0, io.SeekEnd); err == nil {
		err = r.retry(ctx, func() error { return t.complete(ctx) })
	}
	if err := cmp.Or(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), blob)
}

// transfer is a download in progress. file holds done bytes, and its position is at their end.
type transfer struct {
	*remote
	name string
	info fileInfo
	file *os.File
	done int64
}

func (t *transfer) complete(ctx context.Context) error {
	for t.info.size < 0 || t.done < t.info.size {
		before := t.done
		err := t.receive(ctx)
		if err == nil {
			break
		}
		// A connection that broke after adding to the file costs no attempt, so a poor link still gets there.
		if t.done <= before || ctx.Err() != nil || !errors.As(err, new(transientError)) {
			return err
		}
	}
	return t.verify()
}

// receive makes one request for the rest of the file.
func (t *transfer) receive(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(t.stallTimeout, func() {
		cancel(fmt.Errorf("no data for %v (HF_HUB_DOWNLOAD_TIMEOUT)", t.stallTimeout))
	})
	defer stall.Stop()

	resp, err := t.send(ctx, http.MethodGet, t.fileURL(t.commit, t.name), t.done, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK: // the whole file, whatever range was asked for
		if err := t.restart(); err != nil {
			return err
		}
	case http.StatusPartialContent, http.StatusRequestedRangeNotSatisfiable:
		if !strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.done)) {
			return t.discard(errors.New("the server cannot resume the download"))
		}
	default:
		return t.refusal(resp)
	}

	buf := make([]byte, 256<<10)
	t.progress(Progress{t.name, t.done, t.info.size})
	for t.info.size < 0 || t.done <= t.info.size {
		stall.Reset(t.stallTimeout)
		n, readErr := resp.Body.Read(buf)
		stall.Stop() // a slow disk or callback is not a stalled server
		if n > 0 {
			if _, err := t.file.Write(buf[:n]); err != nil {
				return err
			}
			t.done += int64(n)
			t.progress(Progress{t.name, t.done, t.info.size})
		}
		if errors.Is(readErr, io.EOF) && t.done >= t.info.size {
			break
		}
		if readErr != nil {
			return transientError{fmt.Errorf("the download stopped after %d bytes: %w; run again to resume",
				t.done, cmp.Or(context.Cause(ctx), readErr))}
		}
	}
	return nil
}

// verify checks the size, and the hash of a large file, whose ETag is its SHA-256.
func (t *transfer) verify() error {
	if t.info.size >= 0 && t.done != t.info.size {
		return t.discard(fmt.Errorf("the server sent more than the %d bytes that it announced", t.info.size))
	}
	if want, err := hex.DecodeString(t.info.etag); err != nil || len(want) != sha256.Size {
		return nil
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(t.file, 0, t.done)); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(got, t.info.etag) {
		return t.discard(fmt.Errorf("it arrived damaged, with SHA-256 %s in place of %s", got, t.info.etag))
	}
	return nil
}

// discard drops bytes that cannot be trusted, so that the next attempt starts afresh.
func (t *transfer) discard(reason error) error {
	return cmp.Or[error](t.restart(), transientError{reason})
}

func (t *transfer) restart() error {
	t.done = 0
	_, err := t.file.Seek(0, io.SeekStart)
	return cmp.Or(err, t.file.Truncate(0))
}
