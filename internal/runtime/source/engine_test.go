package source

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

func TestAProcessNeedsOnlyItsOwnRankOfAnEngine(t *testing.T) {
	const built = "../../../testdata/engines/v1" // for two tensor-parallel ranks, in int4
	config, configErr := os.ReadFile(built + "/config.json")
	rank, rankErr := os.ReadFile(built + "/rank1.engine")
	dir := t.TempDir()
	if err := cmp.Or(configErr, rankErr, os.CopyFS(dir, os.DirFS(built)), os.Remove(filepath.Join(dir, "rank0.engine"))); err != nil {
		t.Fatal(err)
	}
	for name, open := range map[string]func(rank int) (Source, error){
		"folder": func(rank int) (Source, error) { return Open(dir, rank) },
		"image":  Image{Config: config, Ranks: [][]byte{nil, rank}}.Open,
	} {
		t.Run(name, func(t *testing.T) {
			files, err := open(1)
			if err != nil {
				t.Fatal(err)
			}
			defer files.Close()
			about := files.About()
			architecture, err := model.Parse(about.Config)
			if err != nil || about.Fixed.Layout.TP != 2 || about.Fixed.Quantization != "int4" || about.Borrowed != (name == "image") {
				t.Fatalf("got %+v, %v", about.Fixed, err)
			}
			options := model.Options{Rank: world.Rank{Layout: about.Fixed.Layout, Index: 1}, Layers: op.Quantization{Format: op.FormatInt4, GroupSize: op.DefaultGroupSize}}
			if _, err := files.Record(architecture, options); err != nil {
				t.Error(err)
			}
			options.Rank.Index = 0
			if _, err := files.Record(architecture, options); err == nil || !strings.Contains(err.Error(), "the file of rank 0 is missing") {
				t.Errorf("rank 0 gave %v", err)
			}
		})
	}
}
