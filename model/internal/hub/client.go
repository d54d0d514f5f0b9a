package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	attempts     = 4
	firstBackoff = 200 * time.Millisecond
	maxRedirects = 10
	maxListBytes = 32 << 20
)

// client makes requests about one repository.
type client struct {
	settings
	id        string
	log       *slog.Logger
	transport http.RoundTripper
}

func newClient(s settings, id string, log *slog.Logger) client {
	// Without keep-alives there is nothing to close, and a retry never reuses a dead connection.
	return client{s, id, log, &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
}

func (c *client) fileURL(revision, name string) string {
	path := url.URL{Path: name}
	return c.endpoint.JoinPath(c.id, "resolve", url.PathEscape(revision), path.EscapedPath()).String()
}

// send makes one request. It follows a redirect unless stop, which may be nil, accepts it as the answer.
func (c *client) send(ctx context.Context, method, address string, from int64, stop func(*http.Response) bool) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", "vkquant")
	req.Header.Set("Accept-Encoding", "identity") // so that sizes and ranges count the file's own bytes
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	if from > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
	redirect := func(next *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects || (stop != nil && stop(next.Response)) {
			return http.ErrUseLastResponse
		}
		// net/http alone would pass the token on to subdomains and other ports.
		if next.URL.Scheme != c.endpoint.Scheme || next.URL.Host != c.endpoint.Host {
			next.Header.Del("Authorization")
		}
		return nil
	}
	resp, err := (&http.Client{Transport: c.transport, CheckRedirect: redirect}).Do(req)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		// The URL is left out, since a redirect's is long and carries a signature.
		return nil, transientError{fmt.Errorf("cannot reach %s: %w", c.endpoint.Host, cmp.Or(context.Cause(ctx), urlErr.Err))}
	}
	return resp, err
}

// fileInfo is what a HEAD request tells. size is -1 if unknown.
type fileInfo struct {
	commit, etag string
	size         int64
}

// head describes a file. The commit may be set even beside an error.
func (c *client) head(ctx context.Context, revision, name string) (fileInfo, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.headTimeout, fmt.Errorf("no answer in %v (HF_HUB_ETAG_TIMEOUT)", c.headTimeout))
	defer cancel()
	info := fileInfo{size: -1}
	// The Hub describes a large file on its redirect to a CDN, whose own ETag is not the file's hash.
	described := func(resp *http.Response) bool {
		info.commit = cmp.Or(info.commit, resp.Header.Get("X-Repo-Commit"))
		info.etag = cmp.Or(info.etag, resp.Header.Get("X-Linked-Etag"))
		if size, err := strconv.ParseInt(resp.Header.Get("X-Linked-Size"), 10, 64); err == nil {
			info.size = size
		}
		// A small file's redirect has no size, but the probe needs only its commit.
		return info.commit != "" && (revision != info.commit || info.etag != "" && info.size >= 0)
	}
	resp, err := c.send(ctx, http.MethodHead, c.fileURL(revision, name), 0, described)
	if err != nil {
		return info, err
	}
	defer resp.Body.Close()
	if enough := described(resp); resp.StatusCode != http.StatusOK && (resp.StatusCode/100 != 3 || !enough) {
		return info, c.refusal(resp)
	}
	info.etag = strings.Trim(strings.TrimPrefix(cmp.Or(info.etag, resp.Header.Get("ETag")), "W/"), `"`)
	if info.size < 0 {
		info.size = resp.ContentLength
	}
	return info, nil
}

// listing is the Hub's description of a revision.
type listing struct {
	Commit string `json:"sha"`
	Files  []struct {
		Name string `json:"rfilename"`
	} `json:"siblings"`
}

// list serves only to find GGUF files and to explain what is missing, since not every mirror has this call.
func (c *client) list(ctx context.Context, revision string) (list listing, err error) {
	ctx, cancel := context.WithTimeout(ctx, min(c.headTimeout, defaultTimeout))
	defer cancel()
	address := c.endpoint.JoinPath("api/models", c.id, "revision", url.PathEscape(revision)).String()
	resp, err := c.send(ctx, http.MethodGet, address, 0, nil)
	if err != nil {
		return list, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return list, c.refusal(resp)
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, maxListBytes)).Decode(&list)
	return list, err
}

// statusError is an HTTP refusal. code is the Hub's X-Error-Code, which mirrors may leave out.
type statusError struct {
	status     int
	code, text string
}

func (e *statusError) Error() string { return e.text }

// transientError is a failure that another attempt may not meet.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

func (c *client) refusal(resp *http.Response) error {
	e := &statusError{status: resp.StatusCode, code: resp.Header.Get("X-Error-Code")}
	host := c.endpoint.Host
	switch denied := e.status == http.StatusUnauthorized || e.status == http.StatusForbidden || e.status == http.StatusNotFound; {
	case e.code == "GatedRepo":
		e.text = fmt.Sprintf("the model is gated; accept its terms at %s, and set HF_TOKEN to a token of that account",
			c.endpoint.JoinPath(c.id).Redacted())
	case e.code == "RevisionNotFound":
		e.text = host + " has no such branch, tag or commit of this model"
	case denied && resp.Request.Method == http.MethodHead:
		advice := "set HF_TOKEN if it is private"
		if c.token != "" {
			advice = "that your token (HF_TOKEN) is valid and may read it"
		}
		e.text = fmt.Sprintf("not a folder, nor a model that %s serves (HTTP %d); check the name, and %s", host, e.status, advice)
	default:
		e.text = fmt.Sprintf("%s answered HTTP %d %s", resp.Request.URL.Host, e.status, http.StatusText(e.status))
	}
	if e.status >= 500 || e.status == http.StatusTooManyRequests || e.status == http.StatusRequestTimeout {
		return transientError{e}
	}
	return e
}

// retry calls try until it succeeds, fails for good, or has had its attempts.
func (c *client) retry(ctx context.Context, try func() error) error {
	for attempt := 1; ; attempt++ {
		err := try()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if !errors.As(err, new(transientError)) || attempt == attempts {
			return err
		}
		c.log.Info("retrying", "model", c.id, "reason", err)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(firstBackoff << (attempt - 1)):
		}
	}
}
