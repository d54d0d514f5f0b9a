package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/internal/format/safetensors"
)

// GGUF returns the name of the GGUF file that the model is, or of its first part. It returns "" for a model that has
// safetensors weights or no GGUF file, and an error that lists the files if there is more than one to choose from.
func (r *Repo) GGUF(ctx context.Context) (string, error) {
	if r.choice != "" && (r.remote == nil || gguf.HasExtension(r.choice)) {
		return gguf.Parts(r.choice)[0], nil
	}
	isWeights := func(name string) bool { return name == safetensors.SingleName || name == safetensors.IndexName }
	if r.choice == "" && (exists(filepath.Join(r.dir, safetensors.SingleName)) || exists(filepath.Join(r.dir, safetensors.IndexName))) {
		return "", nil
	}
	names := r.names(ctx)
	all := models(names)
	if r.choice == "" && (len(all) == 0 || slices.ContainsFunc(names, isWeights)) {
		return "", ctx.Err()
	}
	switch matches := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !hasWord(name, r.choice) }); {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) == 0:
		return "", fmt.Errorf("%s: no GGUF file has %q in its name%s", r.name, r.choice, among(all))
	case r.remote == nil:
		return "", fmt.Errorf("%s holds %d GGUF models; name one, as in %s%s", r.name, len(all), filepath.Join(r.name, all[0]), among(all))
	default:
		repo, _, _ := strings.Cut(r.name, ":")
		return "", fmt.Errorf("%s has %d GGUF models; name one, as in %s:%s%s", r.name, len(matches), repo, matches[0], among(matches))
	}
}

// models returns the GGUF files that are models: a split one once, and no vision encoder, importance matrix or hidden file.
func models(names []string) (list []string) {
	for _, name := range names {
		if gguf.HasExtension(name) && !strings.HasPrefix(path.Base(name), ".") && !hasWord(name, "mmproj") && !isMatrix(name) {
			list = append(list, gguf.Parts(name)[0])
		}
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// isMatrix tells m.imatrix.gguf from m-Q4_0-imatrix.gguf, which is a model that was quantized with one.
func isMatrix(name string) bool {
	name = strings.ToLower(path.Base(name))
	return strings.HasPrefix(name, "imatrix") || strings.HasSuffix(name, ".imatrix.gguf")
}

// hasWord reports whether a word such as Q4_K_M lies between hyphens or dots in a name, in any letter case.
func hasWord(name, word string) bool {
	spell := strings.NewReplacer(".", "-", "/", "-").Replace
	return word == "" || strings.Contains(strings.ToLower(spell("-"+name)), strings.ToLower(spell("-"+word+"-")))
}

func among(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("; the choices are %s", strings.Trim(strings.ReplaceAll(fmt.Sprintf("%q", names), `" "`, `", "`), "[]"))
}

// Parts fetches a GGUF file, or all the parts of a split one, and returns the path of the first.
func (r *Repo) Parts(ctx context.Context, first string) (string, error) {
	if r.remote != nil {
		for _, name := range gguf.Parts(first) {
			if _, err := r.File(ctx, name); err != nil {
				return "", r.offer(ctx, name, err)
			}
		}
	}
	return filepath.Join(r.dir, filepath.FromSlash(first)), nil
}

// offer adds the files that there are to the error for one that there is not.
func (r *Repo) offer(ctx context.Context, name string, err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	r.forget(name)
	return fmt.Errorf("%w%s", err, among(models(r.names(ctx))))
}

// Header reads the header of a GGUF file, and says where that is. Of a file that is not cached it downloads no more.
func (r *Repo) Header(ctx context.Context, name string) (h gguf.Header, where string, err error) {
	if where = filepath.Join(r.dir, filepath.FromSlash(name)); r.remote == nil || exists(where) {
		h, err = gguf.OpenHeader(where)
		return h, where, err
	}
	if r.remote.cutOff != "" {
		_, err = r.File(ctx, name) // which says why it cannot be had
		return h, where, r.offer(ctx, name, err)
	}
	repo, _, _ := strings.Cut(r.name, ":")
	where = repo + ":" + name
	err = r.remote.retry(ctx, func() (err error) {
		h, err = r.remote.header(ctx, name)
		return err
	})
	if isAbsent(err) {
		return h, where, r.offer(ctx, name, absentError(fmt.Sprintf("%s: the repository has no %s", repo, name)))
	} else if err != nil {
		return h, where, fmt.Errorf("%s: %w", where, err)
	}
	return h, where, nil
}

// Has reports whether a file is on this machine.
func (r *Repo) Has(name string) bool { return exists(filepath.Join(r.dir, filepath.FromSlash(name))) }

// header starts to download a file, and hangs up after its header.
func (r *remote) header(ctx context.Context, name string) (gguf.Header, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(r.stallTimeout, func() {
		cancel(fmt.Errorf("no data for %v (HF_HUB_DOWNLOAD_TIMEOUT)", r.stallTimeout))
	})
	defer stall.Stop()
	resp, err := r.send(ctx, http.MethodGet, r.fileURL(r.commit, name), 0, nil)
	if err != nil {
		return gguf.Header{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return gguf.Header{}, r.refusal(resp)
	}
	size := resp.ContentLength
	if size < 0 {
		size = 1 << 62 // the header's own limits still hold
	}
	body := resp.Body
	return gguf.ReadHeader(readerFunc(func(p []byte) (int, error) {
		stall.Reset(r.stallTimeout)
		n, err := body.Read(p)
		if err != nil && !errors.Is(err, io.EOF) {
			err = transientError{fmt.Errorf("the download stopped: %w", cmp.Or(context.Cause(ctx), err))}
		}
		return n, err
	}), size)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
