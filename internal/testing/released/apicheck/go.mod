module github.com/metastore/metastore/internal/testing/released/apicheck

go 1.26.7

require golang.org/x/exp v0.0.0-20260218203240-3dfff04db8fa

require golang.org/x/tools v0.53.0 // indirect
